//! The Findings tab: what the rules found, above the selected finding's evidence and remedy.

use ratatui::text::{Line, Span};

use super::{Scene, View};
use crate::findings::{Finding, FindingKey, ON_NOTES, Severity};
use crate::text::{Align, count, fit, wrap_command};
use crate::tui::keys::{Action, Scope};
use crate::tui::widgets::table::{Column, Table, styled, text};
use crate::tui::widgets::{self, Groups, Place};

const PANEL_ROWS: usize = 10;
const LABEL_WIDTH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Found(FindingKey),
    /// The rules of one reason, by its place in the verdict.
    Unjudged(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Level,
    Rule,
    Words,
}

#[derive(Default)]
pub struct FindingView {
    list: Groups<Item, ()>,
    /// Until then the cursor stays on the gravest finding.
    is_steered: bool,
}

fn page(scene: Scene<'_>) -> usize {
    scene.room.height.saturating_sub(1 + PANEL_ROWS).max(1)
}

fn finding<'a>(item: Item, scene: Scene<'a>) -> Option<&'a Finding> {
    let verdict = &scene.findings.verdict;
    verdict.findings.get(verdict.keys().into_iter().position(|key| Item::Found(key) == item)?)
}

fn gap<'a>(item: Item, scene: Scene<'a>) -> Option<&'a (String, Vec<&'static str>)> {
    if let Item::Unjudged(index) = item { scene.findings.verdict.unjudged.get(index) } else { None }
}

impl FindingView {
    pub fn selected<'a>(&self, scene: Scene<'a>) -> Option<&'a Finding> {
        finding(self.list.selected?.0, scene)
    }

    fn rows(&self, scene: Scene<'_>) -> Vec<Place<Item, ()>> {
        let verdict = &scene.findings.verdict;
        let items = verdict.keys().into_iter().map(Item::Found).chain((0..verdict.unjudged.len()).map(Item::Unjudged));
        items.map(|item| (item, None)).collect()
    }

    fn row(&self, place: &Place<Item, ()>, table: &Table<Kind>, scene: Scene<'_>) -> Option<Line<'static>> {
        let theme = scene.theme;
        let (level, rule, words) = match finding(place.0, scene) {
            Some(Finding { rule, evidence }) => {
                let style = if evidence.level == Severity::Warn { theme.warning() } else { theme.accent() };
                (styled(evidence.level.name(), style), rule.id.to_owned(), &evidence.message)
            }
            None => gap(place.0, scene)
                .map(|(reason, rules)| (text(""), format!("{} not judged", count(rules.len(), "rule")), reason))?,
        };
        let is_selected = self.list.is_selected(place);
        let style = if matches!(place.0, Item::Unjudged(_)) { theme.quiet() } else { theme.plain() };
        Some(table.row(style, |column| match column.kind {
            Kind::Level => level.clone(),
            Kind::Rule => styled(&rule, if is_selected { theme.selected() } else { style }),
            Kind::Words => text(words),
        }))
    }
}

fn panel(item: Item, scene: Scene<'_>) -> Vec<Line<'static>> {
    let Scene { theme, room, .. } = scene;
    let entry = |label, words: &str| widgets::labelled(label, LABEL_WIDTH, words, room.width, theme);
    let rule =
        |facts: Vec<&str>| vec![widgets::rule(facts.into_iter().map(|fact| Some(fact.to_owned())), room.width, theme)];
    let Some(Finding { rule: broken, evidence }) = finding(item, scene) else {
        let gap = gap(item, scene).map(|(reason, rules)| {
            [rule(vec!["Not judged"]), entry("Rules", &rules.join(", ")), entry("Because", reason)]
        });
        return gap.map(|lines| lines.concat()).unwrap_or_default();
    };
    let command = wrap_command(&evidence.remedy, room.width.saturating_sub(LABEL_WIDTH - 2)).into_iter();
    let labels = ["Run"].into_iter().chain(std::iter::repeat(""));
    let command = labels.zip(command).map(|(label, line)| {
        Line::from(vec![
            Span::styled(fit(label, LABEL_WIDTH - 2, Align::Left), theme.accent()),
            Span::styled(line, theme.strong()),
        ])
    });
    let can_cure = evidence.cure.is_some() && scene.may_pin;
    [
        rule([broken.id].into_iter().chain(can_cure.then_some("Enter opens the remedy")).collect()),
        entry("Seen", &evidence.message),
        entry("Why", broken.why),
        entry("Remedy", broken.advice),
        command.collect(),
        if evidence.level == Severity::Note {
            entry("", ON_NOTES).into_iter().map(|line| line.style(theme.quiet())).collect()
        } else {
            Vec::new()
        },
    ]
    .concat()
}

impl View for FindingView {
    fn scope(&self) -> Scope {
        Scope::Findings
    }

    fn act(&mut self, action: Action, scene: Scene<'_>) {
        self.is_steered = true;
        self.list.act(action, &self.rows(scene), page(scene));
    }

    fn click(&mut self, x: usize, y: usize, scene: Scene<'_>) {
        self.is_steered = true;
        self.list.click(x, y, &self.rows(scene), page(scene));
    }

    /// Findings come and go by themselves, and Enter only opens a preview, so the cursor may move on to the first.
    fn settle(&mut self, scene: Scene<'_>) {
        let rows = self.rows(scene);
        self.list.selected.take_if(|place| !self.is_steered || !rows.contains(place));
        self.list.settle(&rows, page(scene));
    }

    fn lines(&self, scene: Scene<'_>) -> Vec<Line<'static>> {
        let Scene { findings, theme, room, .. } = scene;
        let columns = vec![
            Column::left(Kind::Level, "", 4),
            Column::left(Kind::Rule, "", 19),
            Column::left(Kind::Words, "", 10).up_to(room.width).rank(1),
        ];
        let (table, rows) = (Table::fit(columns, room.width), self.rows(scene));
        let unconfirmed =
            (findings.unconfirmed > 0).then(|| format!("; {} more being confirmed", findings.unconfirmed));
        let heading = Line::styled(findings.verdict.summary() + &unconfirmed.unwrap_or_default(), theme.quiet());
        let rows = self.list.visible(&rows, page(scene)).iter().filter_map(|place| self.row(place, &table, scene));
        let mut lines = widgets::padded([heading].into_iter().chain(rows).collect(), 1 + page(scene));
        lines.extend(self.list.selected.into_iter().flat_map(|(item, _)| panel(item, scene)));
        lines
    }

    fn remark(&self, scene: Scene<'_>) -> Option<String> {
        self.list.position(self.rows(scene).len(), page(scene))
    }
}
