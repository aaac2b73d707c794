//! Lists what differs between a domain and the same domain with a plan in it. It compares the two documents, so no
//! change can go unlisted.

use std::collections::{BTreeMap, BTreeSet};

use roxmltree::Node;

use super::element::own_attributes;
use crate::text::{count, shorten};

/// More changes to elements of one name, such as the pins, are only counted.
const MAX_LINES_PER_NAME: usize = 4;
const MAX_ELEMENT_CELLS: usize = 160;

/// One sentence for each change.
pub fn differences(old: Node<'_, '_>, new: Node<'_, '_>) -> Vec<String> {
    let mut lines = Vec::new();
    compare_children("", Some(old), Some(new), &mut lines);
    lines
}

/// Pairs the children of each name by their order.
fn compare_children(path: &str, old: Option<Node<'_, '_>>, new: Option<Node<'_, '_>>, lines: &mut Vec<String>) {
    let (old, new) = (children_by_name(old), children_by_name(new));
    for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
        let (old, new) = (old.get(name).map_or(&[][..], |it| it), new.get(name).map_or(&[][..], |it| it));
        let (mut own, mut verbs) = (Vec::new(), BTreeMap::<_, usize>::new());
        for index in 0..old.len().max(new.len()) {
            let old = old.get(index).copied();
            let new = new.get(index).copied();
            let known = own.len();
            compare(&format!("{path}{name}"), old, new, &mut own);
            if own.len() > known {
                *verbs.entry(verb(old, new)).or_default() += 1;
            }
        }
        if verbs.values().sum::<usize>() > MAX_LINES_PER_NAME {
            own = Vec::from_iter(
                verbs.iter().map(|(verb, &all)| format!("{verb} {path}{name}: {}", count(all, "element"))),
            );
        }
        lines.extend(own);
    }
}

fn compare(path: &str, old: Option<Node<'_, '_>>, new: Option<Node<'_, '_>>, lines: &mut Vec<String>) {
    if old.map(source) == new.map(source) {
        return;
    }
    if let Some(only) = old.xor(new) {
        let is_section =
            path.matches('/').count() < 2 && values(only).is_empty() && only.first_element_child().is_some();
        if !is_section {
            let xml = Vec::from_iter(source(only).lines().map(str::trim)).concat();
            return lines.push(format!("{} {path}: {}", verb(old, new), shorten(&xml, MAX_ELEMENT_CELLS)));
        }
    }
    let (before, after) = (old.map(values).unwrap_or_default(), new.map(values).unwrap_or_default());
    let describe = |name: &&str| {
        let [old, new] = [&before, &after].map(|values| values.get(name).copied());
        (old != new).then(|| format!("{name} from {} to {}", old.unwrap_or("unset"), new.unwrap_or("unset")))
    };
    let details =
        Vec::from_iter(BTreeSet::from_iter(before.keys().chain(after.keys())).into_iter().filter_map(describe));
    if !details.is_empty() {
        lines.push(format!("changed {path}: {}", details.join("; ")));
    }
    compare_children(&format!("{path}/"), old, new, lines);
}

fn verb(old: Option<Node<'_, '_>>, new: Option<Node<'_, '_>>) -> &'static str {
    match (old, new) {
        (None, _) => "added",
        (_, None) => "removed",
        _ => "changed",
    }
}

fn source<'input>(node: Node<'_, 'input>) -> &'input str {
    &node.document().input_text()[node.range()]
}

fn children_by_name<'a, 'input>(node: Option<Node<'a, 'input>>) -> BTreeMap<&'a str, Vec<Node<'a, 'input>>> {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for child in node.into_iter().flat_map(|node| node.children()).filter(Node::is_element) {
        children.entry(child.tag_name().name()).or_default().push(child);
    }
    children
}

/// The attributes that a plan can change, and the text as `value`.
fn values<'a>(node: Node<'a, '_>) -> BTreeMap<&'a str, &'a str> {
    let text = node.text().map(str::trim).filter(|text| !text.is_empty()).map(|text| ("value", text));
    own_attributes(node).map(|attribute| (attribute.name(), attribute.value())).chain(text).collect()
}
