//! A step of any kind, as the undo log stores it.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

use super::kind::StepKind;

macro_rules! steps {
    ($($variant:ident($kind:ty)),* $(,)?) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Step { $($variant($kind)),* }

        impl Deref for Step {
            type Target = dyn StepKind;

            fn deref(&self) -> &Self::Target {
                match self { $(Self::$variant(step) => step),* }
            }
        }

        impl DerefMut for Step {
            fn deref_mut(&mut self) -> &mut Self::Target {
                match self { $(Self::$variant(step) => step),* }
            }
        }
    };
}

steps! {
    Settings(super::settings::SettingsStep),
    File(super::file::FileStep),
    Unit(super::unit::UnitStep),
    Partition(super::partition::PartitionStep),
    Masks(super::masks::MasksStep),
    Pages(super::pages::PagesStep),
}
