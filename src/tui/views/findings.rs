//! The Findings tab: what the rules found, above the selected finding's evidence and remedy.

use ratatui::text::{Line, Span};

use super::{View, ViewContext, entries};
use crate::findings::{Finding, FindingKey, ON_NOTES, Severity};
use crate::text::{Align, count, fit, wrap_command};
use crate::tui::keys::{Action, KeyScope};
use crate::tui::widgets::table::{Column, Table, styled, text};
use crate::tui::widgets::{self, ListCursor};

const PANEL_ROWS: usize = 10;
const LABEL_WIDTH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FindingRow {
    Finding(FindingKey),
    /// The rules skipped for one reason, as an index into the check report's list of reasons.
    Skipped(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum FindingColumn {
    Level,
    Rule,
    Message,
}

#[derive(Default)]
pub struct FindingView {
    cursor: ListCursor<FindingRow>,
    /// While false, the cursor follows the most severe finding.
    is_user_selected: bool,
}

fn page_rows(context: ViewContext<'_>) -> usize {
    context.area.height.saturating_sub(1 + PANEL_ROWS).max(1)
}

fn finding<'a>(item: FindingRow, context: ViewContext<'a>) -> Option<&'a Finding> {
    let check_report = &context.findings.check_report;
    check_report.findings.get(check_report.keys().into_iter().position(|key| FindingRow::Finding(key) == item)?)
}

fn skipped_group<'a>(item: FindingRow, context: ViewContext<'a>) -> Option<&'a (String, Vec<&'static str>)> {
    if let FindingRow::Skipped(index) = item { context.findings.check_report.skipped.get(index) } else { None }
}

impl FindingView {
    pub fn selected<'a>(&self, context: ViewContext<'a>) -> Option<&'a Finding> {
        finding(self.cursor.selected?, context)
    }

    fn rows(&self, context: ViewContext<'_>) -> Vec<FindingRow> {
        let report = &context.findings.check_report;
        let findings = report.keys().into_iter().map(FindingRow::Finding);
        findings.chain((0..report.skipped.len()).map(FindingRow::Skipped)).collect()
    }

    fn row(&self, item: FindingRow, table: &Table<FindingColumn>, context: ViewContext<'_>) -> Option<Line<'static>> {
        let theme = context.theme;
        let (level, rule, message) = match finding(item, context) {
            Some(Finding { rule, evidence, .. }) => {
                (styled(evidence.level.name(), theme.severity(evidence.level)), rule.id.to_owned(), &evidence.message)
            }
            None => skipped_group(item, context)
                .map(|(reason, rules)| (text(""), format!("{} skipped", count(rules.len(), "rule")), reason))?,
        };
        let is_selected = self.cursor.is_on(&item);
        let style = if matches!(item, FindingRow::Skipped(_)) { theme.dim() } else { theme.plain() };
        Some(table.row(style, |column| match column.key {
            FindingColumn::Level => level.clone(),
            FindingColumn::Rule => styled(&rule, if is_selected { theme.selected() } else { style }),
            FindingColumn::Message => text(message),
        }))
    }
}

fn panel(item: FindingRow, is_selected: bool, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let ViewContext { theme, area, .. } = context;
    let entry = |label, message: &str| widgets::labelled(label, LABEL_WIDTH, message, area.width, theme);
    let Some(finding @ Finding { rule, evidence, .. }) = finding(item, context) else {
        let Some((reason, rules)) = skipped_group(item, context) else { return Vec::new() };
        let title = vec![context.rule([Some("Skipped".to_owned())])];
        return [title, entry("Rules", &rules.join(", ")), entry("Reason", reason)].concat();
    };
    let command = wrap_command(&evidence.remedy.command, area.width.saturating_sub(LABEL_WIDTH - 2)).into_iter();
    let labels = ["Run"].into_iter().chain(std::iter::repeat(""));
    let command = labels.zip(command).map(|(label, line)| {
        let label = Span::styled(fit(label, LABEL_WIDTH - 2, Align::Left), theme.accent());
        Line::from(vec![label, Span::styled(line, theme.bold())])
    });
    let can_apply = evidence.remedy.can_be_applied() && is_selected && context.may_pin;
    let mut lines =
        vec![context.rule([Some(rule.id.to_owned()), can_apply.then(|| "Enter previews the remedy".into())])];
    let seen = finding.message_with_limits();
    lines.extend([entry("Seen", &seen), entry("Why", rule.why), entry("Remedy", rule.advice)].concat());
    lines.extend(command);
    lines.extend(evidence.alternative.iter().flat_map(|pin| entry("Or", &pin.command)));
    lines.extend(evidence.remedy.costs.iter().flat_map(|cost| entry("Cost", cost)));
    if evidence.level == Severity::Note {
        lines.extend(entry("", ON_NOTES).into_iter().map(|line| line.style(theme.dim())));
    }
    lines
}

impl View for FindingView {
    fn scope(&self) -> KeyScope {
        KeyScope::Findings
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        self.is_user_selected = true;
        if let Action::Move(motion) = action {
            self.cursor.step(motion, &self.rows(context), page_rows(context));
        }
    }

    fn click(&mut self, _x: usize, y: usize, context: ViewContext<'_>) {
        self.is_user_selected = true;
        self.cursor.click(y, &self.rows(context), page_rows(context));
    }

    /// If the selected finding disappears, selects the first. That is safe because Enter only opens a preview.
    fn refresh(&mut self, context: ViewContext<'_>) {
        let rows = self.rows(context);
        self.cursor.selected.take_if(|item| !self.is_user_selected || !rows.contains(item));
        self.cursor.refresh(&rows, page_rows(context));
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let ViewContext { findings, theme, area, .. } = context;
        let columns = vec![
            Column::left(FindingColumn::Level, "", 4),
            Column::left(FindingColumn::Rule, "", 19),
            Column::left(FindingColumn::Message, "", 10).up_to(area.width).rank(1),
        ];
        let table = Table::fit(columns, area.width);
        let rows = self.rows(context);
        let unconfirmed =
            (findings.unconfirmed > 0).then(|| format!("; {} more being confirmed", findings.unconfirmed));
        let heading = Line::styled(findings.check_report.summary() + &unconfirmed.unwrap_or_default(), theme.dim());
        let visible = self.cursor.visible(&rows, page_rows(context));
        // The panel follows a short list at once, where it has more room for a long remedy.
        let mut lines = vec![heading];
        lines.extend(visible.iter().filter_map(|&item| self.row(item, &table, context)));
        let mut later = rows.into_iter().skip_while(|item| !self.cursor.is_on(item));
        lines.extend(later.next().into_iter().flat_map(|item| panel(item, true, context)));
        // A large screen has room for the next findings too.
        for next in later.filter(|&item| finding(item, context).is_some()).map(|item| panel(item, false, context)) {
            if lines.len() + next.len() >= area.height {
                break;
            }
            lines.extend([Line::default()].into_iter().chain(next));
        }
        lines
    }

    fn explanations(&self, _context: ViewContext<'_>) -> Vec<(String, String)> {
        entries([
            ("warn", "Something that costs performance now. It makes epyctop check exit with 1."),
            ("note", ON_NOTES),
            ("skipped", "Rules that could not be checked, with the reason"),
        ])
    }

    fn details(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        self.selected(context).map_or_else(Vec::new, |Finding { rule, evidence, .. }| {
            entries([
                ("Seen", &evidence.message),
                ("Why", rule.why),
                ("Remedy", rule.advice),
                ("Run", &evidence.remedy.command),
            ])
        })
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        self.cursor.position(self.rows(context).len(), page_rows(context))
    }
}
