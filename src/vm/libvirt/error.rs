//! Why a domain cannot be read, or cannot take a plan.

use crate::text::count;
use crate::vm::DUMP_COMMAND;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DomainError {
    #[error("the file is not well-formed XML ({0}); give the output of {DUMP_COMMAND}")]
    NotXml(String),
    #[error("the root element is <{0}>, not <domain>; give the output of {DUMP_COMMAND}")]
    NotADomain(String),
    #[error("the file is over the limit of {0} for a domain; give the output of {DUMP_COMMAND}")]
    TooLarge(&'static str),
    #[error("the root element has an xmlns, unlike a libvirt domain; give the output of {DUMP_COMMAND}")]
    Namespaced,
    #[error("this many vCPUs need a q35 machine, but the machine type is {0}; convert the guest or lower --vcpus")]
    NotQ35(String),
    #[error("this many vCPUs need a virtual IOMMU, which an encrypted guest cannot have; lower --vcpus")]
    Encrypted,
    #[error("machine type {0} takes at most {1} vCPUs; change it to {2} or later, or lower --vcpus")]
    OldMachine(String, usize, &'static str),
    #[error("this many vCPUs need the IOMMU model intel, but the domain has {0}; remove its <iommu>, or lower --vcpus")]
    OtherIommu(String),
    #[error("an encrypted guest needs a q35 machine, but the machine type is {0}; convert the guest")]
    EncryptedWithoutQ35(String),
    #[error("an encrypted guest can have no virtual IOMMU; remove its <iommu>")]
    EncryptedWithIommu,
    #[error("the domain's <{0}> names a vCPU that the plan lacks; edit or remove it")]
    UnknownVcpu(&'static str),
    #[error("the domain's <interconnects> is for {}, and the plan has {}; edit or remove it", count(*.0, "cell"), .1)]
    Interconnects(usize, usize),
    #[error("the domain's <qemu:commandline> has {0}, which would override the plan; remove it")]
    Overridden(&'static str),
    #[error("the domain has no PCI bus numbers left for its devices; remove unused expander buses")]
    NoBusLeft,
}
