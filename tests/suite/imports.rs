//! Imports run one way: along the order of the layers, and without a circle in any folder. Tests are exempt.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};

/// A module may use only those before it.
const LAYERS: [&str; 23] = [
    "text", "ids", "sys", "sysfs", "topology", "solver", "managers", "sample", "collect", "record", "model", "change",
    "balance", "findings", "feed", "compare", "history", "vm", "bench", "report", "serve", "tui", "cli",
];

type ModulePath = Vec<String>;

/// All paths start at the crate's root.
#[derive(Default)]
struct Imports {
    /// For each module, the paths that it names.
    used: BTreeMap<ModulePath, Vec<ModulePath>>,
    /// For each name of a `pub use`, the path that it stands for.
    reexports: BTreeMap<ModulePath, ModulePath>,
}

impl Imports {
    /// The module that defines an item.
    fn home(&self, path: &[String]) -> ModulePath {
        let length = (0..=path.len()).rfind(|&length| self.used.contains_key(&path[..length])).unwrap();
        let original = path.get(..=length).and_then(|name| self.reexports.get(name));
        original.map_or_else(|| path[..length].to_vec(), |original| self.home(original))
    }
}

#[derive(Default)]
struct PathCollector {
    paths: Vec<ModulePath>,
    reexports: Vec<ModulePath>,
    submodules: Vec<String>,
}

impl PathCollector {
    fn add_tree(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.paths.push(with(&name.ident)),
            syn::UseTree::Rename(rename) => self.paths.push(with(&rename.ident)),
            syn::UseTree::Glob(_) => self.paths.push(prefix.to_vec()),
            syn::UseTree::Group(group) => group.items.iter().for_each(|item| self.add_tree(prefix, item)),
        }
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        let is_test = |attribute: &syn::Attribute| {
            attribute.meta.require_list().is_ok_and(|list| list.tokens.to_string() == "test")
        };
        if !module.attrs.iter().any(is_test) {
            self.submodules.extend(module.content.is_none().then(|| module.ident.to_string()));
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let start = self.paths.len();
        self.add_tree(&[], &item.tree);
        if !matches!(item.vis, syn::Visibility::Inherited) {
            self.reexports.extend(self.paths.drain(start..));
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// A macro's arguments are not parsed, so its paths are taken from its text.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|character: char| !character.is_alphanumeric() && !matches!(character, '_' | ':'));
        self.paths
            .extend(words.filter(|word| word.contains("::")).map(|word| word.split("::").map(From::from).collect()));
    }
}

/// Reads a module and all those below it. `source` returns a module's text.
fn read_imports(module: ModulePath, source: &dyn Fn(&str) -> String, imports: &mut Imports) {
    let mut collector = PathCollector::default();
    collector.visit_file(&syn::parse_file(&source(&module.join("/"))).unwrap());
    let absolute = |path: &ModulePath| {
        let ups = path.iter().take_while(|name| *name == "super").count();
        match path[0].as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([&module, &path[1..]].concat()),
            _ if ups > 0 || collector.submodules.contains(&path[0]) => {
                Some([&module[..module.len() - ups], &path[ups..]].concat())
            }
            _ => None,
        }
    };
    for original in collector.reexports.iter().filter_map(absolute) {
        imports.reexports.insert([&module, &original[original.len() - 1..]].concat(), original);
    }
    imports.used.insert(module.clone(), collector.paths.iter().filter_map(absolute).collect());
    for name in &collector.submodules {
        read_imports([&module[..], std::slice::from_ref(name)].concat(), source, imports);
    }
}

/// Each import that goes against the layers or lies on a circle. A folder counts as one among its neighbours.
fn violations(source: &dyn Fn(&str) -> String) -> BTreeSet<String> {
    let mut imports = Imports::default();
    read_imports(Vec::new(), source, &mut imports);
    let mut edges = BTreeMap::new();
    for (from, paths) in imports.used.iter().filter(|(from, _)| !from.is_empty()) {
        for path in paths {
            let to = &imports.home(path);
            let common = from.iter().zip(to).take_while(|(one, other)| one == other).count();
            let [near, far] = [from, to].map(|module| module[..module.len().min(common + 1)].join("::"));
            if near != far {
                edges.insert((near, far), format!("{} uses {}", from.join("::"), path.join("::")));
            }
        }
    }
    let reaches = |start: &String, goal: &String| {
        let (mut seen, mut due) = (BTreeSet::new(), vec![start]);
        while let Some(module) = due.pop() {
            due.extend(edges.keys().filter(|(from, to)| from == module && seen.insert(to)).map(|(_, to)| to));
        }
        seen.contains(goal)
    };
    let layer = |module: &str| LAYERS.iter().position(|layer| *layer == module);
    let is_upward = |from: &str, to: &str| {
        !from.contains("::") && !to.contains("::") && layer(from).zip(layer(to)).is_none_or(|(from, to)| from < to)
    };
    edges
        .iter()
        .filter(|((from, to), _)| is_upward(from, to) || reaches(to, from))
        .map(|(_, import)| import.clone())
        .collect()
}

#[test]
fn imports_run_one_way() {
    let source = |module: &str| {
        let files = [format!("{module}.rs"), format!("{module}/mod.rs"), "lib.rs".to_owned()];
        let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        fs::read_to_string(src.join(files.iter().find(|file| src.join(file).exists()).unwrap())).unwrap()
    };
    let found = violations(&source);
    assert!(found.is_empty(), "these imports form a circle, or go against the order of the layers: {found:#?}");
}

#[test]
fn circles_and_upward_imports_are_found() {
    let source = |module: &str| {
        String::from(match module {
            "" => "mod ids; mod sys; mod tui;",
            "ids" => "fn id() { println!(\"{}\", crate::sys::NAME); }",
            "tui" => "mod one; mod two; mod three; mod four; pub use one::One; use three::Three; use crate::ids::Id;",
            "tui/one" => "use super::{two::Two, four};",
            "tui/two" => "fn two(_: crate::tui::One) {}",
            "tui/three" => "use super::Shared;",
            "tui/four" => "#[cfg(test)] mod tests { use crate::tui::one::One; }",
            _ => "",
        })
    };
    let expected = [
        "ids uses sys::NAME",
        "tui uses tui::three::Three",
        "tui::one uses tui::two::Two",
        "tui::three uses tui::Shared",
        "tui::two uses tui::One",
    ];
    assert_eq!(Vec::from_iter(violations(&source)), expected);
}
