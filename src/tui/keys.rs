//! The key bindings. Dispatch, the help and the footer all read this one table.

use std::fmt;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::motion::Motion;
use super::tab::Tab;

/// What a key press does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Move(Motion),
    Open,
    Back,
    Show(Tab),
    NextTab,
    PreviousTab,
    UnfoldLevel,
    FoldLevel,
    Find,
    /// These three go to the Workloads tab first, as they are about htop's list of processes.
    Filter,
    SortByCpu,
    SortByMemory,
    OpenSortMenu,
    /// By this entry of the view's menu.
    SortBy(usize),
    Reverse,
    Flatten,
    /// Goes to the next colouring of the Map, or the next columns of the Tree.
    Cycle,
    CountFills,
    Explain,
    Pin,
    PreviewFix,
    /// Asks for the proposal of `balance`.
    Propose,
    ProposeForSelection,
    TogglePersist,
    Tick,
    Toggle(PickerOption),
    Suggest,
    ListWarnings,
    Apply,
    CountExactly,
    Undo,
    Pause,
    /// Moves through time by this number of samples.
    Step(isize),
    /// Moves through time by this number of fixed parts of the timeline.
    Pan(i32),
    ZoomIn,
    ZoomOut,
    Faster,
    Slower,
    ToStart,
    ToEnd,
    GoToTime,
    /// To the next mark on the timeline, or with `false` to the previous one.
    ToMark(bool),
    Save,
    Details,
    Help,
    Repaint,
    Suspend,
    Quit,
}

/// An option of the picker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PickerOption {
    Migrate,
    Shared,
    Children,
    Spread,
}

/// The view that receives keys, which decides the bindings that apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyScope {
    Tree,
    Map,
    Workloads,
    Threads,
    /// The explanation of a workload.
    Why,
    Memory,
    Guests,
    Devices,
    Findings,
    Picker,
    /// The preview of a fix.
    Fix,
    /// The proposal of `balance`.
    Proposal,
    SortMenu,
    /// The help, or a report.
    Page,
}

impl KeyScope {
    pub fn title(self) -> &'static str {
        match self {
            Self::Tree => Tab::Tree.title(),
            Self::Map => Tab::Map.title(),
            Self::Workloads => Tab::Workloads.title(),
            Self::Memory => Tab::Memory.title(),
            Self::Guests => Tab::Guests.title(),
            Self::Devices => Tab::Devices.title(),
            Self::Findings => Tab::Findings.title(),
            Self::Threads => "Threads",
            Self::Why => "Why",
            Self::Picker => "Picker",
            Self::Fix => "Fix",
            Self::Proposal => "Proposal",
            Self::SortMenu => "Sort menu",
            Self::Page => "Help",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Plain(KeyCode),
    Ctrl(char),
}

pub struct KeyBinding {
    pub keys: &'static [(Key, Action)],
    pub scopes: &'static [KeyScope],
    pub help: &'static str,
    /// Its label in the footer, if it is shown there.
    pub hint: Option<&'static str>,
}

const fn letter(character: char) -> Key {
    Key::Plain(KeyCode::Char(character))
}

const EVERYWHERE: &[KeyScope] = {
    use KeyScope::*;
    &[Picker, Fix, Proposal, SortMenu, Page, Tree, Map, Workloads, Threads, Why, Guests, Devices, Memory, Findings]
};
const TABS: &[KeyScope] = EVERYWHERE.split_at(5).1;
const OUTSIDE_PREVIEWS: &[KeyScope] = EVERYWHERE.split_at(4).1;
const WITH_PROCESSES: &[KeyScope] = &[KeyScope::Tree, KeyScope::Map, KeyScope::Workloads, KeyScope::Threads];
const OUTLINES: &[KeyScope] = &[KeyScope::Tree, KeyScope::Picker];
const FOLDING: &[KeyScope] = &[KeyScope::Tree, KeyScope::Picker, KeyScope::Guests, KeyScope::Devices];

#[rustfmt::skip]
pub const BINDINGS: &[KeyBinding] = {
    use {Action::*, Key::*, KeyCode as Code, Motion as To};
    const SIDEWAYS: &[(Key, Action)] = &[
        (Plain(Code::Left), Move(To::Left)), (Plain(Code::Right), Move(To::Right)),
        (letter('h'), Move(To::Left)), (letter('l'), Move(To::Right)),
    ];
    &[
        KeyBinding {
            keys: &[
                (Plain(Code::Up), Move(To::Up)), (Plain(Code::Down), Move(To::Down)),
                (letter('k'), Move(To::Up)), (letter('j'), Move(To::Down)),
            ],
            scopes: EVERYWHERE, help: "Move; the mouse and its wheel work too", hint: Some("move"),
        },
        KeyBinding {
            keys: &[
                (Plain(Code::PageUp), Move(To::PageUp)), (Plain(Code::PageDown), Move(To::PageDown)),
                (Plain(Code::Home), Move(To::First)), (Plain(Code::End), Move(To::Last)),
            ],
            scopes: EVERYWHERE, help: "Move by a page, or to either end", hint: None,
        },
        KeyBinding { keys: SIDEWAYS, scopes: FOLDING, help: "Fold or unfold a row", hint: Some("fold") },
        KeyBinding {
            keys: SIDEWAYS, scopes: &[KeyScope::Workloads, KeyScope::Threads],
            help: "Fold or unfold a workload; close or open a process's threads", hint: None,
        },
        KeyBinding { keys: SIDEWAYS, scopes: &[KeyScope::Map], help: "Move sideways", hint: None },
        KeyBinding {
            keys: &[(letter('+'), UnfoldLevel), (letter('-'), FoldLevel)],
            scopes: OUTLINES, help: "Unfold or fold a whole level", hint: None,
        },
        KeyBinding { keys: &[(Plain(Code::Enter), Open)], scopes: &[KeyScope::Workloads], help: "Unfold a workload, or list a process's threads", hint: Some("open") },
        KeyBinding { keys: &[(letter('e'), Explain)], scopes: &[KeyScope::Workloads], help: "Explain where the selection's time goes, as epyctop why does", hint: Some("why") },
        KeyBinding { keys: &[(Plain(Code::Esc), Back), (letter('e'), Back)], scopes: &[KeyScope::Why], help: "Go back to the list", hint: Some("back") },
        KeyBinding { keys: &[(letter('f'), Flatten), (Plain(Code::F(5)), Flatten)], scopes: &[KeyScope::Workloads], help: "Switch between workloads and a flat list of processes", hint: Some("flat") },
        KeyBinding {
            keys: &[(Plain(Code::Enter), Open)], scopes: &[KeyScope::Tree, KeyScope::Map, KeyScope::Picker, KeyScope::Guests, KeyScope::Devices],
            help: "Unfold a row; on a CPU, go to its busiest process", hint: None,
        },
        KeyBinding { keys: &[(Plain(Code::Enter), PreviewFix)], scopes: &[KeyScope::Findings], help: "Preview a finding's remedy, to apply it", hint: Some("fix") },
        KeyBinding { keys: &[(letter('p'), Pin)], scopes: &[KeyScope::Findings], help: "Open a remedy in the picker, to choose other CPUs", hint: Some("adjust") },
        KeyBinding {
            keys: &[(letter('1'), Show(Tab::Tree)), (letter('2'), Show(Tab::Map)), (letter('3'), Show(Tab::Workloads))],
            scopes: TABS, help: "Tree, Map, Workloads", hint: None,
        },
        KeyBinding {
            keys: &[
                (letter('4'), Show(Tab::Memory)), (letter('5'), Show(Tab::Guests)),
                (letter('6'), Show(Tab::Devices)), (letter('7'), Show(Tab::Findings)),
            ],
            scopes: TABS, help: "Memory, VMs, Devices, Findings", hint: None,
        },
        KeyBinding {
            keys: &[(Plain(Code::Tab), NextTab), (Plain(Code::BackTab), PreviousTab)],
            scopes: TABS, help: "Go to the next or previous tab", hint: None,
        },
        KeyBinding { keys: &[(letter('/'), Find), (Plain(Code::F(3)), Find)], scopes: WITH_PROCESSES, help: "Find a selector's CPUs or a process; in tab 3, filter by any text", hint: Some("find") },
        KeyBinding { keys: &[(Plain(Code::F(4)), Filter)], scopes: TABS, help: "Filter the workloads by any text", hint: None },
        KeyBinding { keys: &[(letter('P'), SortByCpu), (letter('M'), SortByMemory)], scopes: TABS, help: "List the workloads by CPU time, or by memory", hint: None },
        KeyBinding {
            keys: &[(Plain(Code::F(5)), Show(Tab::Workloads))],
            scopes: &[KeyScope::Tree, KeyScope::Map, KeyScope::Memory, KeyScope::Guests, KeyScope::Devices, KeyScope::Findings],
            help: "Go to the tree of workloads", hint: None,
        },
        KeyBinding {
            keys: &[(letter('s'), OpenSortMenu), (Plain(Code::F(6)), OpenSortMenu)], scopes: &[KeyScope::Tree, KeyScope::Workloads],
            help: "Choose a column to sort by; or click its heading", hint: Some("sort"),
        },
        KeyBinding { keys: &[(letter('s'), Move(To::Down))], scopes: &[KeyScope::SortMenu], help: "Go to the next column", hint: None },
        KeyBinding { keys: &[(Plain(Code::Enter), Apply)], scopes: &[KeyScope::SortMenu], help: "Sort by this column, or reverse its order", hint: Some("sort") },
        KeyBinding { keys: &[(letter('r'), Reverse)], scopes: &[KeyScope::Tree, KeyScope::Workloads], help: "Reverse the order", hint: None },
        KeyBinding { keys: &[(letter('c'), Cycle)], scopes: &[KeyScope::Tree], help: "Switch the columns between load, power and memory traffic", hint: Some("columns") },
        KeyBinding {
            keys: &[(letter('c'), Cycle)], scopes: &[KeyScope::Map],
            help: "Colour the Map by busy%, MHz, deep idle, workload, L3 misses or remote fills", hint: Some("colour"),
        },
        KeyBinding {
            keys: &[(letter('m'), CountFills)], scopes: &[KeyScope::Workloads, KeyScope::Threads],
            help: "Count the remote memory accesses of the selection, or stop that", hint: None,
        },
        KeyBinding {
            keys: &[(letter('x'), CountExactly)], scopes: &[KeyScope::Workloads, KeyScope::Threads],
            help: "Count a huge process's pages exactly, which stalls it", hint: None,
        },
        KeyBinding {
            keys: &[(letter('p'), Pin)], scopes: WITH_PROCESSES,
            help: "Pin the selected workload, process or thread; in the Tree, the busiest", hint: Some("pin"),
        },
        KeyBinding {
            keys: &[(letter('p'), Pin)], scopes: &[KeyScope::Guests, KeyScope::Devices],
            help: "Pin the selected guest, vCPU, device or interrupt", hint: Some("pin"),
        },
        KeyBinding { keys: &[(letter(' '), Tick)], scopes: &[KeyScope::Picker], help: "Tick a row", hint: Some("tick") },
        KeyBinding { keys: &[(letter('/'), Find)], scopes: &[KeyScope::Picker], help: "Type a selector, such as ccd:3", hint: Some("selector") },
        KeyBinding {
            keys: &[(letter('b'), Suggest)], scopes: &[KeyScope::Picker],
            help: "Tick the least busy L3s near its pages, or the device's node", hint: Some("best"),
        },
        KeyBinding {
            keys: &[(letter('m'), Toggle(PickerOption::Migrate)), (letter('M'), Toggle(PickerOption::Shared))], scopes: &[KeyScope::Picker],
            help: "Also move its own pages (m), or its shared pages too (M)", hint: None,
        },
        KeyBinding { keys: &[(letter('c'), Toggle(PickerOption::Children))], scopes: &[KeyScope::Picker], help: "Also pin its descendants", hint: None },
        KeyBinding { keys: &[(letter('s'), Toggle(PickerOption::Spread))], scopes: &[KeyScope::Picker], help: "Give each busy thread its own core", hint: None },
        KeyBinding { keys: &[(letter('!'), ListWarnings)], scopes: &[KeyScope::Picker], help: "Show all warnings in full", hint: None },
        KeyBinding { keys: &[(letter('y'), Apply)], scopes: &[KeyScope::Picker, KeyScope::Fix, KeyScope::Proposal], help: "Apply what the preview shows", hint: Some("apply") },
        KeyBinding {
            keys: &[(letter('b'), Propose)], scopes: &[KeyScope::Map, KeyScope::Workloads],
            help: "Propose a place for each busy workload, as balance does", hint: Some("balance"),
        },
        KeyBinding {
            keys: &[(letter('B'), ProposeForSelection)], scopes: &[KeyScope::Workloads],
            help: "Propose a place for the selected workload alone, also if someone has placed it", hint: None,
        },
        KeyBinding {
            keys: &[(letter('P'), TogglePersist)], scopes: &[KeyScope::Proposal],
            help: "Keep it after a restart too, as balance --persist does, or no longer", hint: Some("persist"),
        },
        KeyBinding {
            keys: &[(letter('b'), Cycle)], scopes: &[KeyScope::Proposal],
            help: "Switch between now and the proposal, where only one Map fits", hint: None,
        },
        KeyBinding {
            keys: &[(letter('u'), Undo)], scopes: OUTSIDE_PREVIEWS,
            help: "Undo the last change", hint: None,
        },
        KeyBinding { keys: &[(letter(' '), Pause)], scopes: TABS, help: "Pause or resume", hint: Some("pause") },
        KeyBinding {
            keys: &[(letter(','), Step(-1)), (letter('.'), Step(1))], scopes: TABS,
            help: "Step by one sample, back through the last ten minutes and the history", hint: Some("step"),
        },
        KeyBinding { keys: &[(letter('['), Step(-10)), (letter(']'), Step(10))], scopes: TABS, help: "Step by ten samples", hint: None },
        KeyBinding { keys: &[(letter('{'), Pan(-1)), (letter('}'), Pan(1))], scopes: TABS, help: "Move along the timeline: by an hour if it shows a day", hint: None },
        KeyBinding { keys: &[(letter('z'), ZoomIn), (letter('Z'), ZoomOut)], scopes: TABS, help: "Zoom the timeline in or out, from a minute to a month", hint: Some("zoom") },
        KeyBinding { keys: &[(letter('<'), Slower), (letter('>'), Faster)], scopes: TABS, help: "Replay slower or faster", hint: Some("speed") },
        KeyBinding { keys: &[(letter('g'), ToStart)], scopes: TABS, help: "Go to the start", hint: None },
        KeyBinding { keys: &[(letter('G'), ToEnd)], scopes: TABS, help: "Return to now; in a replay, go to the end", hint: Some("now") },
        KeyBinding {
            keys: &[(letter('t'), GoToTime)], scopes: TABS,
            help: "Go to a time: 03:00, 2h ago or -5m; or click the timeline", hint: Some("time"),
        },
        KeyBinding {
            keys: &[(letter('n'), ToMark(true)), (letter('N'), ToMark(false))], scopes: TABS,
            help: "Go to the next or previous mark: a finding comes (!) or goes (✓), change (c), reboot (R), gap (/)", hint: Some("marks"),
        },
        KeyBinding { keys: &[(letter('w'), Save)], scopes: TABS, help: "Write the last 10 min to a file, for --replay", hint: Some("save") },
        KeyBinding {
            keys: &[(Plain(Code::Esc), Back)], scopes: &[KeyScope::Threads, KeyScope::Picker, KeyScope::Fix, KeyScope::Proposal, KeyScope::SortMenu, KeyScope::Page],
            help: "Leave the picker, a menu, a page or the threads", hint: Some("back"),
        },
        KeyBinding {
            keys: &[(Plain(Code::Esc), Back)], scopes: &[KeyScope::Tree, KeyScope::Map, KeyScope::Workloads, KeyScope::Memory, KeyScope::Guests, KeyScope::Devices, KeyScope::Findings],
            help: "Stop moving pages; clear the filter and the message", hint: None,
        },
        KeyBinding { keys: &[(letter('i'), Details)], scopes: TABS, help: "Show the selection and the status line in full, with nothing cut off", hint: Some("details") },
        KeyBinding { keys: &[(Ctrl('l'), Repaint)], scopes: EVERYWHERE, help: "Repaint", hint: None },
        KeyBinding { keys: &[(Ctrl('z'), Suspend)], scopes: EVERYWHERE, help: "Suspend", hint: None },
        KeyBinding { keys: &[(letter('?'), Help), (Plain(Code::F(1)), Help)], scopes: EVERYWHERE, help: "This help", hint: Some("help") },
        KeyBinding { keys: &[(letter('q'), Quit), (Plain(Code::F(10)), Quit), (Ctrl('c'), Quit)], scopes: EVERYWHERE, help: "Quit", hint: Some("quit") },
    ]
};

pub fn action_for(key: Key, scope: KeyScope) -> Option<Action> {
    in_scope(scope).flat_map(|binding| binding.keys).find(|(bound, _)| *bound == key).map(|&(_, action)| action)
}

pub fn in_scope(scope: KeyScope) -> impl Iterator<Item = &'static KeyBinding> {
    BINDINGS.iter().filter(move |binding| binding.scopes.contains(&scope))
}

impl KeyBinding {
    /// Whether it works in all seven tabs.
    pub fn is_common(&self) -> bool {
        TABS.iter()
            .filter(|scope| !matches!(scope, KeyScope::Threads | KeyScope::Why))
            .all(|scope| self.scopes.contains(scope))
    }

    pub fn places(&self) -> String {
        match self.scopes {
            EVERYWHERE => "Everywhere".to_owned(),
            _ if self.is_common() => "Every tab".to_owned(),
            scopes => Vec::from_iter(scopes.iter().map(|scope| scope.title())).join(", "),
        }
    }

    /// Every key, for the help.
    pub fn label(&self) -> String {
        self.keys.iter().map(|(key, _)| key.to_string()).collect::<Vec<_>>().join(" ")
    }

    /// The first key for each of its actions, for the footer.
    pub fn short_label(&self) -> String {
        let is_first = |&(index, (_, action)): &(usize, &(Key, Action))| {
            self.keys[..index].iter().all(|(_, other)| other != action)
        };
        self.keys.iter().enumerate().filter(is_first).map(|(_, (key, _))| key.to_string()).collect()
    }
}

impl From<KeyEvent> for Key {
    fn from(event: KeyEvent) -> Self {
        match (event.code, event.modifiers.contains(KeyModifiers::CONTROL)) {
            // What some terminals send for Enter and Backspace.
            (KeyCode::Char('j'), true) => Self::Plain(KeyCode::Enter),
            (KeyCode::Char('h'), true) => Self::Plain(KeyCode::Backspace),
            (KeyCode::Char(character), true) => Self::Ctrl(character),
            (code, _) => Self::Plain(code),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ctrl(character) => return write!(f, "Ctrl-{}", character.to_ascii_uppercase()),
            Self::Plain(KeyCode::Up) => "↑",
            Self::Plain(KeyCode::Down) => "↓",
            Self::Plain(KeyCode::Left) => "←",
            Self::Plain(KeyCode::Right) => "→",
            Self::Plain(KeyCode::PageUp) => "PgUp",
            Self::Plain(KeyCode::PageDown) => "PgDn",
            Self::Plain(KeyCode::BackTab) => "Shift-Tab",
            Self::Plain(KeyCode::Char(' ')) => "space",
            Self::Plain(code) => return code.fmt(f),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_generated, markdown_table};

    #[test]
    fn the_manual_lists_every_key_binding() {
        let row = |binding: &KeyBinding| {
            let keys: Vec<String> = binding.keys.iter().map(|(key, _)| format!("`{key}`")).collect();
            [keys.join(" "), binding.places(), binding.help.to_owned()]
        };
        assert_generated("keys.md", "", &markdown_table(["Keys", "Where", "Effect"], BINDINGS.iter().map(row)));
    }

    #[test]
    fn no_key_is_bound_twice() {
        for &scope in EVERYWHERE {
            let keys: Vec<Key> = in_scope(scope).flat_map(|binding| binding.keys).map(|&(key, _)| key).collect();
            for (index, key) in keys.iter().enumerate() {
                assert!(!keys[..index].contains(key), "{key} in {scope:?}");
            }
        }
    }
}
