//! What the picker chooses CPUs for.

use crate::change::{self, Change, IrqPlan, IrqRequest, OptionStyle, PinPlan, PinRequest};
use crate::findings::Evidence;
use crate::ids::CpuSet;
use crate::model::Figures;

#[derive(Clone, Debug)]
pub enum PickerTarget {
    Threads(PinRequest),
    Interrupts(IrqRequest),
}

impl PickerTarget {
    /// `None` unless the remedy, or its alternative, is one pin or one move of interrupts.
    pub fn of(evidence: &Evidence) -> Option<Self> {
        match &evidence.alternative.as_ref().unwrap_or(&evidence.remedy).changes[..] {
            [Change::Pin(request)] if !request.pages_only => Some(Self::Threads(request.clone())),
            [Change::MoveIrqs(request)] => Some(Self::Interrupts(request.clone())),
            _ => None,
        }
    }

    pub fn request(&self) -> Option<&PinRequest> {
        if let Self::Threads(request) = self { Some(request) } else { None }
    }

    pub fn cpus(&self) -> &CpuSet {
        let (Self::Threads(PinRequest { cpus, .. }) | Self::Interrupts(IrqRequest { cpus, .. })) = self;
        cpus
    }

    /// Replaces the ticked CPUs.
    pub fn choose(&mut self, chosen: CpuSet) {
        let (Self::Threads(PinRequest { cpus, .. }) | Self::Interrupts(IrqRequest { cpus, .. })) = self;
        *cpus = chosen;
    }

    /// Suggests CPUs. The error names the missing information.
    pub fn best(&self, figures: &Figures) -> Result<CpuSet, &'static str> {
        match self {
            Self::Threads(request) => change::suggest(request, figures).ok_or("the location of its pages"),
            Self::Interrupts(request) => change::suggest_for_irqs(request, figures).ok_or("the device's node"),
        }
    }

    pub fn warnings(&self, figures: &Figures) -> Vec<String> {
        match self {
            Self::Threads(request) => warnings_of(&PinPlan::make(request, figures), figures),
            Self::Interrupts(request) => {
                let plan = IrqPlan::make(request, figures);
                all_warnings(plan.refusal.as_deref(), plan.warnings, figures)
            }
        }
    }
}

pub fn warnings_of(plan: &PinPlan, figures: &Figures) -> Vec<String> {
    let warnings = plan.warnings(figures, OptionStyle::Keys).into_iter().map(|warning| warning.message);
    all_warnings(plan.refusal.as_deref(), warnings, figures)
}

fn all_warnings(refusal: Option<&str>, warnings: impl IntoIterator<Item = String>, figures: &Figures) -> Vec<String> {
    let refusal = refusal.map(|reason| format!("refused: {reason}"));
    refusal.into_iter().chain(warnings).chain(figures.topology().numbering_warning()).collect()
}
