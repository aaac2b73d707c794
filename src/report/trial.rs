//! The text of `trial`: a few lines for each placement, and then the verdict.

use crate::compare::{Estimate, Goal, TrialPlacement, TrialVerdict};
use crate::model::Unit;
use crate::text::{Text, count};

/// With four digits, in the unit that suits `scale`.
fn format_value(value: f64, scale: f64, goal: Goal) -> String {
    let (factor, unit) = match goal {
        Goal::ShortestTime if scale < 1.0 => (1e3, " ms"),
        Goal::ShortestTime => (1.0, " s"),
        _ => (1.0, ""),
    };
    let decimals = (3.0 - (scale * factor).abs().max(1e-3).log10().floor()).max(0.0) as usize;
    format!("{:.decimals$}{unit}", value * factor)
}

fn mean_with_margin(estimate: Estimate, goal: Goal) -> String {
    let margin = estimate.margin().map(|margin| format!(" ± {}", format_value(margin, estimate.mean, goal)));
    format_value(estimate.mean, estimate.mean, goal) + &margin.unwrap_or_default()
}

fn facts(placement: &TrialPlacement, goal: Goal, unit: Option<&str>) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    let unit = unit.map(|unit| format!(" {unit}")).unwrap_or_default();
    if goal != Goal::ShortestTime {
        facts
            .extend(placement.estimate(goal).map(|it| ("Metric (mean ± 95% CI):", mean_with_margin(it, goal) + &unit)));
    }
    let time = placement.estimate(Goal::ShortestTime);
    facts.extend(time.map(|it| ("Time (mean ± 95% CI):", mean_with_margin(it, Goal::ShortestTime))));
    let values = placement.values(goal);
    let range = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).unwrap_or_default());
    let [least, most] = range.map(|value| format_value(value, range[1], goal));
    facts.push(("Range (min … max):", format!("{least} … {most}{unit}    {}", count(values.len(), "run"))));
    let mean = |figure, unit: Unit| placement.mean_of(figure).map(|mean| unit.format(Ok(mean)));
    let counters = [
        mean(|run| run.joules, Unit::Watts).map(|joules| format!("{joules} J a run")),
        mean(|run| run.mhz, Unit::Megahertz).map(|mhz| format!("{mhz} MHz")),
        mean(|run| run.dram_bytes_per_s, Unit::BytesPerSecond).map(|rate| format!("DRAM {rate} GB/s")),
    ];
    let counters = Vec::from_iter(counters.into_iter().flatten());
    facts.extend((!counters.is_empty()).then(|| ("Counters:", counters.join(", "))));
    facts
}

pub fn trial_text(placements: &[TrialPlacement], goal: Goal, unit: Option<&str>) -> String {
    let mut lines = Vec::new();
    for (number, placement) in (1..).zip(placements) {
        let TrialPlacement { selector, cpus, .. } = placement;
        let list = if *selector == cpus.to_string() { String::new() } else { format!(": {cpus}") };
        lines.push(format!("Placement {number}: {selector} ({}{list})", count(cpus.len(), "CPU")));
        lines.extend(facts(placement, goal, unit).into_iter().map(|(label, value)| format!("  {label:25}{value}")));
        lines.push(String::new());
    }
    lines.push("Summary".to_owned());
    lines.extend(summary(placements, goal).into_iter().map(|line| format!("  {line}")));
    lines.iter().map(|line| format!("{}\n", Text::from(line))).collect()
}

fn summary(placements: &[TrialPlacement], goal: Goal) -> Vec<String> {
    let verdict = TrialVerdict::of(placements, goal);
    let Some(best) = verdict.leaders.first().and_then(|&index| placements[index].estimate(goal)) else {
        return Vec::new();
    };
    let leaders = Vec::from_iter(verdict.leaders.iter().map(|&index| &*placements[index].selector)).join(" and ");
    let (best_is, comparison) = match goal {
        Goal::ShortestTime => ("is the fastest", "as fast as"),
        Goal::HighestMetric => ("has the highest metric", "as high as"),
        Goal::LowestMetric => ("has the lowest metric", "as high as"),
    };
    let mut lines = vec![match verdict.winner() {
        Some(_) => format!("{leaders} {best_is}:"),
        None => format!("No winner: these runs cannot tell {leaders} apart. More runs (-n) may."),
    }];
    if verdict.winner().is_none() && !verdict.beaten.is_empty() {
        lines.push(format!("The others are behind. {} is", placements[verdict.leaders[0]].selector));
    }
    for other in verdict.beaten.iter().map(|&index| &placements[index]) {
        let Some(theirs) = other.estimate(goal) else { continue };
        let [over, under] = if goal == Goal::ShortestTime { [theirs, best] } else { [best, theirs] };
        let share = |estimate: Estimate| estimate.margin().unwrap_or_default() / estimate.mean;
        let ratio = over.mean / under.mean;
        let margin = ratio * share(over).hypot(share(under));
        lines.push(if over.mean > 0.0 && under.mean > 0.0 {
            format!("  {ratio:.2} ± {margin:.2} times {comparison} {}", other.selector)
        } else {
            format!("  better than {}", other.selector)
        });
    }
    match goal {
        Goal::HighestMetric => lines.push("Higher counts as better; --lower-is-better reverses that.".to_owned()),
        Goal::LowestMetric => lines.push("Lower counts as better; --higher-is-better reverses that.".to_owned()),
        Goal::ShortestTime => {}
    }
    lines
}
