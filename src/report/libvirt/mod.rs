//! A guest's plan as a libvirt domain. A new domain is made by merging the plan into a minimal one.

mod buses;
mod changes;
mod element;
mod error;
mod existing;
mod limits;

use std::thread;

use roxmltree::{Document, Node, ParsingOptions};

use self::element::escape;
pub use self::error::DomainError;
pub use self::limits::q35_alias;
use crate::text::excerpt;
use crate::vm::{GuestConfig, GuestNeeds, GuestOptions, GuestPlan};

/// A domain of 768 vCPUs and a hundred devices has about 5,000.
const MAX_NODES: u32 = 50_000;
/// The parser recurses, and in the worst case every node is nested in the previous one.
const PARSER_STACK: usize = MAX_NODES as usize * 4096;
/// The parser compares each attribute of a tag with all others, and copies all namespaces for each tag that adds one.
const MAX_ATTRIBUTES: usize = 256;
const MAX_NAMESPACES: usize = 256;

/// The XML of a domain, which is known to be well-formed.
pub struct Domain {
    xml: String,
    /// The file's line ending. `xml` itself always uses `\n`.
    line_end: &'static str,
    pub needs: GuestNeeds,
}

impl Domain {
    /// A minimal domain. The user has to add disks and networks.
    pub fn bare(name: &str) -> Self {
        let xml = format!(
            "<domain type='kvm'>
  <name>{}</name>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
  </os>
  <features>
    <acpi/>
    <apic/>
  </features>
  <devices>
    <memballoon model='none'/>
  </devices>
</domain>
",
            escape(name)
        );
        Self { xml, line_end: "\n", needs: GuestNeeds { name: Some(name.to_owned()), ..GuestNeeds::default() } }
    }

    pub fn parse(text: &str) -> Result<Self, DomainError> {
        let xml = text.trim_start_matches(|lead: char| lead == '\u{feff}' || lead.is_whitespace());
        let xml = xml.replace("\r\n", "\n").replace('\r', "\n");
        let line_end = ["\r\n", "\n", "\r"].into_iter().find(|end| text.contains(end)).unwrap_or("\n");
        check_limits(&xml)?;
        let needs = with_root(&xml, |root| Ok(existing::needs(root)))?;
        Ok(Self { xml, line_end, needs })
    }

    /// `q35` is the machine type that this alias stands for, if that is known.
    pub fn with(
        &self,
        plan: &GuestPlan,
        options: &GuestOptions,
        q35: Option<&str>,
    ) -> Result<GuestConfig, DomainError> {
        with_root(&self.xml, |root| {
            let mut cautions = limits::check(root, plan, options, q35)?;
            let xml = changes::changes(root, plan, options, &mut cautions)?.merged_into(root);
            Ok(GuestConfig { text: format!("{}\n", xml.trim_end()).replace('\n', self.line_end), cautions })
        })
    }
}

/// Checks the limits before parsing. The counts can only be too high, since an attribute value cannot contain `<`.
fn check_limits(xml: &str) -> Result<(), DomainError> {
    if xml.matches("xmlns").count() > MAX_NAMESPACES {
        return Err(DomainError::TooMany(MAX_NAMESPACES, "namespaces"));
    }
    let attributes = |tag: &str| {
        let is_element = tag.starts_with(|first: char| first != '!' && first != '?');
        let mut quote = None;
        let unquoted = tag.chars().filter(|&character| {
            let was_quoted = quote.is_some();
            match quote {
                None if matches!(character, '"' | '\'') => quote = Some(character),
                Some(open) if open == character => quote = None,
                _ => {}
            }
            !was_quoted
        });
        unquoted.take_while(|&character| is_element && character != '>').filter(|&character| character == '=').count()
    };
    if xml.split('<').any(|tag| attributes(tag) > MAX_ATTRIBUTES) {
        return Err(DomainError::TooMany(MAX_ATTRIBUTES, "attributes in a tag"));
    }
    Ok(())
}

fn with_root<T: Send>(
    xml: &str,
    work: impl FnOnce(Node<'_, '_>) -> Result<T, DomainError> + Send,
) -> Result<T, DomainError> {
    let parse = || {
        let options = ParsingOptions { nodes_limit: MAX_NODES, ..ParsingOptions::default() };
        let document =
            Document::parse_with_options(xml, options).map_err(|error| DomainError::NotXml(error.to_string()))?;
        match document.root_element() {
            // Merged elements would inherit that namespace, and libvirt would ignore them.
            root if root.default_namespace().is_some() => Err(DomainError::Namespaced),
            root if xml[root.range()].starts_with("<domain") && root.has_tag_name("domain") => work(root),
            root => Err(DomainError::NotADomain(excerpt(root.tag_name().name()))),
        }
    };
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, parse);
        let parser = parser.map_err(|error| DomainError::NotXml(format!("the parser cannot start: {error}")))?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
