//! Why some settings cannot be set as they were typed.

use crate::change::step_error::StepError;

#[derive(Debug, thiserror::Error)]
pub enum TuneError {
    #[error("there is no setting '{typed}'; give SETTING=VALUE with one of {names}")]
    UnknownSetting { typed: String, names: String },
    #[error("{0} is given twice; give it once")]
    GivenTwice(&'static str),
    #[error("{name} cannot be '{typed}'; it takes {valid}")]
    WrongValue { name: &'static str, typed: String, valid: String },
    #[error("{name} cannot be set on this machine: {reason}")]
    Missing { name: &'static str, reason: &'static str },
    #[error("--cpus cannot limit {0}, which the whole machine shares; leave it out")]
    OfWholeMachine(String),
    #[error("the performance governor allows only epp=performance; give governor=powersave with it")]
    PreferenceUnderPerformance,
    #[error("this kernel switches boost only for the whole machine; leave out --cpus")]
    NoBoostByCpu,
    #[error("boost is off for the whole machine; turn it on there, and then off on the other CPUs")]
    BoostIsOff,
    #[error(
        "the active profile of tuned is epyctop, but its tuned.conf is missing or empty; restore it or choose the base \
         profile with tuned-adm, and send this output to another file first"
    )]
    LostProfile,
    #[error(transparent)]
    Step(#[from] StepError),
}
