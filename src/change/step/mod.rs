//! The steps of a transaction. A new kind takes a file that implements [`kind::StepKind`], and a variant below.

pub mod file;
pub mod kind;
pub mod masks;
pub mod pages;
pub mod partition;
pub mod settings;
pub mod unit;

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

use self::kind::StepKind;

macro_rules! steps {
    ($($variant:ident($kind:ty)),* $(,)?) => {
        /// A step of any kind, as the undo log stores it.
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
    Settings(settings::SettingsStep),
    File(file::FileStep),
    Unit(unit::UnitStep),
    Partition(partition::PartitionStep),
    Masks(masks::MasksStep),
    Pages(pages::PagesStep),
}
