//! The help, made from the tables of keys and metrics and from the sources in use.

use super::page::{PageSection, TextPage};
use super::{View, ViewContext};
use crate::model::MetricColumn;
use crate::text::ABSENT;
use crate::tui::keys::{BINDINGS, KeyBinding};

/// Builds the help page. What `view` shows comes first, and then its keys, as some have other meanings elsewhere.
pub fn page(view: &dyn View, context: ViewContext<'_>) -> TextPage {
    let figures = context.figures;
    let host = context.figures.host();
    let scope = view.scope();
    let (here, elsewhere): (Vec<&KeyBinding>, _) = BINDINGS.iter().partition(|binding| binding.scopes.contains(&scope));
    let (common, own): (Vec<&KeyBinding>, _) = here.into_iter().partition(|binding| binding.is_common());
    let entries = |bindings: Vec<&KeyBinding>| {
        bindings.iter().map(|binding| (binding.label(), binding.help.to_owned())).collect()
    };
    let with_place = |binding: &KeyBinding| (binding.label(), format!("{}: {}", binding.places(), binding.help));
    let section = |title: &str, entries: Vec<(String, String)>| PageSection { title: title.to_owned(), entries };
    let owned = |(label, text): (&str, &str)| (label.to_owned(), text.to_owned());
    let sources = host.sources.labelled().into_iter().map(|(label, origin)| (label.to_owned(), origin.describe()));
    let ccds = figures.topology().ccd_source().map(|source| ("CCD grouping".to_owned(), source.to_owned()));
    let caveats = host.caveats.iter().map(|caveat| owned(("Note", caveat)));
    let metrics =
        MetricColumn::all(host).into_iter().map(|metric| (metric.heading(host), metric.metric.help.to_owned()));
    let others = [
        ("(2+)", "Findings so far. Open tab 7 to run the remaining checks."),
        ("~", "An estimate, or a total with parts missing"),
        (ABSENT, "Not measured; the sources above say why"),
    ];
    let selectors = [
        ("Parts", "all  socket:1  node:2-3  ccd:0,4  ccx:7  core:12  isolated  self"),
        ("Near", "dev:eth0  dev:nvme0n1  dev:41:00.0  cgroup:/system.slice/db.service"),
        ("CPUs", "cpu:0-7  0-7,256-263  0xff"),
        ("+ ~ &", "Add, remove and intersect, from left to right: node:1 ~ core:8"),
    ];
    let tasks = [
        ("What happened", "t goes to a time, n and N to the next and the previous mark, and G back to now"),
        ("Why is it slow", "In tab 3, s sorts by Wait% or Throt%, and e explains the selected row"),
        ("Where to run it", "In tab 3, b proposes places for all and B for one; P persists them, y applies, u undoes"),
        ("What is wrong", "Tab 7 lists the findings, and Enter previews a cure"),
    ];
    let mut sections = vec![
        section("On this screen", view.explanations(context)),
        section(&format!("Keys here: {}", scope.title()), entries(own)),
        section("How to find out", tasks.map(owned).into()),
        section("Common keys", entries(common)),
        section("Sources", sources.chain(ccds).chain(caveats).collect()),
        section("Figures", metrics.chain(others.map(owned)).collect()),
        section("Selectors", selectors.map(owned).into()),
        section("Keys elsewhere", elsewhere.into_iter().map(with_place).collect()),
    ];
    sections.retain(|section| !section.entries.is_empty());
    TextPage::new(sections)
}
