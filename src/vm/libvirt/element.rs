//! Builds XML elements and merges them into an existing document, leaving its other bytes unchanged.

use std::fmt::Display;
use std::ops::Range;

use roxmltree::{Attribute, Node, NodeId};

use crate::text::xml::start_tag_end;

const INDENT: &str = "  ";

#[derive(Clone, Debug, Default)]
pub struct Element {
    name: &'static str,
    attributes: Vec<(String, String)>,
    /// The attributes to remove from the element that it is merged into.
    stale_attributes: &'static [&'static str],
    text: Option<String>,
    children: Vec<Self>,
    /// If set, an existing element is kept: children with these names are removed, and ours are merged in along with
    /// our attributes. If unset, an existing element is replaced.
    merges_without: Option<&'static [&'static str]>,
    /// A new element is inserted before the sibling with this name, or else last.
    before: Option<&'static str>,
    /// Which existing sibling it stands for, where several have its name.
    stands_for: Identity,
    /// Whether its attributes replace those of the element that it is merged into. Otherwise they only fill gaps.
    overrides: bool,
    /// It only takes away the element that it stands for.
    removes: bool,
}

#[derive(Clone, Copy, Debug, Default)]
enum Identity {
    #[default]
    FirstOfItsName,
    Node(NodeId),
    None,
}

pub fn element(name: &'static str) -> Element {
    Element { name, ..Element::default() }
}

/// An element that is merged into the existing one, which keeps its other children.
pub fn merged(name: &'static str, children: impl IntoIterator<Item = Element>) -> Element {
    element(name).merging_without(&[]).children(children)
}

/// An element whose attributes and text are set in the existing one, which keeps all else.
pub fn updated(name: &'static str) -> Element {
    merged(name, []).overriding()
}

/// A byte range of the document, and its replacement.
type TextEdit = (Range<usize>, String);

impl Element {
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.attributes.push((name.to_owned(), escape(&value.to_string())));
        self
    }

    pub fn text(self, text: impl Display) -> Self {
        Self { text: Some(escape(&text.to_string())), ..self }
    }

    pub fn children(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    pub fn merging_without(self, dropped: &'static [&'static str]) -> Self {
        Self { merges_without: Some(dropped), ..self }
    }

    pub fn without_attributes(self, stale_attributes: &'static [&'static str]) -> Self {
        Self { stale_attributes, ..self }
    }

    pub fn removing(self, node: Node<'_, '_>) -> Self {
        Self { removes: true, ..self.in_place_of(node) }
    }

    pub fn before(self, sibling: &'static str) -> Self {
        Self { before: Some(sibling), ..self }
    }

    pub fn overriding(self) -> Self {
        Self { overrides: true, ..self }
    }

    /// Replaces this very element, or is merged into it.
    pub fn in_place_of(self, node: Node<'_, '_>) -> Self {
        Self { stands_for: Identity::Node(node.id()), ..self }
    }

    /// Is added, whatever siblings have its name.
    pub fn added(self) -> Self {
        Self { stands_for: Identity::None, ..self }
    }

    /// The text of the document, with this element merged into `node`.
    pub fn merged_into(&self, node: Node<'_, '_>) -> String {
        let source = node.document().input_text();
        let mut edits = Vec::new();
        self.merge(node, &mut edits);
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut merged, mut done) = (String::new(), 0);
        for (range, text) in edits {
            merged.extend([source.get(done..range.start).unwrap_or_default(), &text]);
            done = range.end.max(done);
        }
        merged + &source[done..]
    }

    fn merge(&self, node: Node<'_, '_>, edits: &mut Vec<TextEdit>) {
        let source = node.document().input_text();
        let range = node.range();
        let depth = node.ancestors().count() - 1;
        self.merge_attributes(node, edits);
        let tag_end = start_tag_end(node);
        // None for an element of one tag, such as `<a/>`.
        let end_tag = source[tag_end..range.end].rfind("</").map(|offset| tag_end + offset);
        let expanded = |content: &str| (range.end - 2..range.end, format!(">{content}</{}>", self.name));
        if let Some(text) = self.text.as_ref().filter(|text| node.text().map(str::trim) != Some(text)) {
            edits.push(end_tag.map_or_else(|| expanded(text), |end_tag| (tag_end + 1..end_tag, text.clone())));
        }

        let dropped = self.merges_without.unwrap_or_default();
        let (stale, kept): (Vec<Node<'_, '_>>, Vec<_>) =
            own_children(node).partition(|child| dropped.contains(&child.tag_name().name()));
        let removal =
            |child: &Node<'_, '_>| (line_start(source, child.range().start)..child.range().end, String::new());
        edits.extend(stale.iter().map(removal));
        let mut appended = String::new();
        for child in &self.children {
            let sibling = kept.iter().find(|sibling| Some(sibling.tag_name().name()) == child.before);
            let line = format!("\n{}{}", INDENT.repeat(depth), child.render(depth));
            match (kept.iter().find(|old| child.replaces(old)), sibling) {
                (Some(old), _) if child.removes => edits.push(removal(old)),
                (Some(&old), _) if child.merges_without.is_some() => child.merge(old, edits),
                (Some(old), _) => edits.push((old.range(), child.render(depth))),
                (None, Some(sibling)) => {
                    let at = line_start(source, sibling.range().start);
                    edits.push((at..at, line));
                }
                (None, None) => appended += &line,
            }
        }
        if appended.is_empty() {
            return;
        }
        appended += &format!("\n{}", INDENT.repeat(depth - 1));
        edits.push(match end_tag {
            Some(end_tag) => (line_start(source, end_tag)..end_tag, appended),
            None => expanded(&appended),
        });
    }

    fn merge_attributes(&self, node: Node<'_, '_>, edits: &mut Vec<TextEdit>) {
        let source = node.document().input_text();
        let after_name = node.range().start + 1 + self.name.len();
        for (name, value) in &self.attributes {
            match own_attributes(node).find(|old| old.name() == name) {
                None => edits.push((after_name..after_name, format!(" {name}='{value}'"))),
                Some(old) if self.overrides && old.value() != value => {
                    edits.push((old.range(), format!("{name}='{value}'")))
                }
                Some(_) => {}
            }
        }
        for stale in own_attributes(node).filter(|old| self.stale_attributes.contains(&old.name())) {
            edits.push((source[..stale.range().start].trim_end().len()..stale.range().end, String::new()));
        }
    }

    /// Whether `old` is the same element. CPU features share a tag, so their `name` attribute must match too.
    fn replaces(&self, old: &Node<'_, '_>) -> bool {
        let name = self.attributes.iter().find(|(attribute, _)| *attribute == "name");
        match self.stands_for {
            Identity::FirstOfItsName => {
                old.tag_name().name() == self.name && name.is_none_or(|(_, name)| old.attribute("name") == Some(name))
            }
            Identity::Node(id) => old.id() == id,
            Identity::None => false,
        }
    }

    /// The element as XML. The caller indents the first line.
    fn render(&self, depth: usize) -> String {
        let Self { name, attributes, text, children, .. } = self;
        let attributes: String = attributes.iter().map(|(name, value)| format!(" {name}='{value}'")).collect();
        let lines = children.iter().map(|child| format!("\n{}{}", INDENT.repeat(depth + 1), child.render(depth + 1)));
        match text {
            Some(text) => format!("<{name}{attributes}>{text}</{name}>"),
            None if children.is_empty() => format!("<{name}{attributes}/>"),
            None => format!("<{name}{attributes}>{}\n{}</{name}>", lines.collect::<String>(), INDENT.repeat(depth)),
        }
    }
}

/// The child elements, except those in other namespaces, such as `qemu:commandline`.
pub fn own_children<'a, 'input>(node: Node<'a, 'input>) -> impl Iterator<Item = Node<'a, 'input>> {
    node.children().filter(|child| child.is_element() && child.tag_name().namespace().is_none())
}

pub fn own_attributes<'a, 'input>(node: Node<'a, 'input>) -> impl Iterator<Item = Attribute<'a, 'input>> {
    node.attributes().filter(|attribute| attribute.namespace().is_none())
}

pub fn named<'a, 'input>(node: Node<'a, 'input>, name: &'static str) -> impl Iterator<Item = Node<'a, 'input>> {
    own_children(node).filter(move |child| child.tag_name().name() == name)
}

pub fn find<'a, 'input>(root: Node<'a, 'input>, path: &[&'static str]) -> Option<Node<'a, 'input>> {
    path.iter().try_fold(root, |node, name| named(node, name).next())
}

/// The line break before `at`, if there is only indentation between them.
fn line_start(source: &str, at: usize) -> usize {
    source[..at].trim_end_matches([' ', '\t']).strip_suffix('\n').map_or(at, str::len)
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\'', "&apos;")
}
