//! A guest's plan as a libvirt domain. A new domain is made by merging the plan into a minimal one.

mod buses;
mod cells;
mod changes;
mod differences;
mod element;
mod error;
mod existing;
mod limits;
mod sizes;

use roxmltree::Document;

use self::element::escape;
pub use self::error::DomainError;
pub use self::limits::q35_alias;
use crate::text::excerpt;
use crate::text::xml::{self, Limit, XmlError};
use crate::vm::{GuestConfig, GuestNeeds, GuestOptions, GuestPlan};

/// A domain of 768 vCPUs and a hundred devices has about 5,000.
const MAX_TAGS: Limit = (50_000, "50,000 tags");

/// The XML of a domain, which is known to be well-formed.
pub struct Domain {
    xml: String,
    /// The file's line ending. `xml` itself always uses `\n`.
    line_end: &'static str,
    pub needs: GuestNeeds,
    /// Whether it has a device that a plan for a new domain would not have.
    pub has_own_devices: bool,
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
  <cpu mode='host-model'/>
  <devices>
    <memballoon model='none'/>
  </devices>
</domain>
",
            escape(name)
        );
        let needs = GuestNeeds { name: Some(name.to_owned()), ..GuestNeeds::default() };
        Self { xml, line_end: "\n", needs, has_own_devices: false }
    }

    pub fn parse(text: &str) -> Result<Self, DomainError> {
        let xml = text.trim_start_matches(|lead: char| lead == '\u{feff}' || lead.is_whitespace());
        let xml = xml.replace("\r\n", "\n").replace('\r', "\n");
        let line_end = ["\r\n", "\n", "\r"].into_iter().find(|end| text.contains(end)).unwrap_or("\n");
        let document = parse(&xml)?;
        let root = document.root_element();
        let (needs, has_own_devices) = (existing::needs(root), existing::has_own_devices(root));
        Ok(Self { xml, line_end, needs, has_own_devices })
    }

    /// `q35` is the machine type that this alias stands for, if that is known.
    pub fn with(
        &self,
        plan: &GuestPlan,
        options: &GuestOptions,
        q35: Option<&str>,
    ) -> Result<GuestConfig, DomainError> {
        let document = parse(&self.xml)?;
        let root = document.root_element();
        let mut cautions = limits::check(root, plan, options, q35)?;
        let xml = changes::changes(root, plan, options, &mut cautions)?.merged_into(root);
        let changes = differences::differences(root, parse(&xml)?.root_element());
        Ok(GuestConfig { text: format!("{}\n", xml.trim_end()).replace('\n', self.line_end), changes, cautions })
    }
}

fn parse(xml: &str) -> Result<Document<'_>, DomainError> {
    let document = xml::parse(xml, MAX_TAGS).map_err(|error| match error {
        XmlError::TooLarge(limit) => DomainError::TooLarge(limit),
        XmlError::Malformed(error) => DomainError::NotXml(error.to_string()),
    })?;
    match document.root_element() {
        // Merged elements would inherit that namespace, and libvirt would ignore them.
        root if root.default_namespace().is_some() => Err(DomainError::Namespaced),
        root if xml[root.range()].starts_with("<domain") && root.has_tag_name("domain") => Ok(document),
        root => Err(DomainError::NotADomain(excerpt(root.tag_name().name()))),
    }
}
