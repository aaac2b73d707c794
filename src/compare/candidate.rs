//! A candidate of a trial, as it is typed: `node:0; thp=never; mem=interleave; env:OMP_NUM_THREADS=16`.

use std::str::FromStr;

use crate::change::tune::Assignment;
use crate::sys::memory::Policy;
use crate::text::excerpt;

const POLICIES: [(&str, Policy); 4] = [
    ("local", Policy::Local),
    ("preferred", Policy::Preferred),
    ("bind", Policy::Bind),
    ("interleave", Policy::Interleave),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CandidateCpus {
    /// As they are without the trial.
    #[default]
    Current,
    /// The proposal of `balance`.
    Balanced,
    /// It has not been resolved yet.
    Selector(String),
}

#[derive(Clone, Debug, Default)]
pub struct Candidate {
    /// As it was typed.
    pub text: String,
    pub cpus: CandidateCpus,
    /// Each is `SETTING=VALUE`, as `tune` takes it.
    pub settings: Vec<String>,
    /// With its name.
    pub policy: Option<(&'static str, Policy)>,
    pub environment: Vec<(String, String)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CandidateError {
    #[error("it is empty; give a selector, current, balanced, SETTING=VALUE, mem=POLICY or env:NAME=VALUE")]
    Empty,
    #[error("'{0}' chooses the CPUs a second time; join selectors with +")]
    CpusTwice(String),
    #[error("'{0}' is given twice; give it once")]
    Twice(String),
    #[error("'{0}' is no memory policy; give local, preferred, bind or interleave")]
    Policy(String),
    #[error("'{0}' is no variable with a value; give env:NAME=VALUE")]
    Variable(String),
    #[error("'{0}' has no value; give SETTING=VALUE")]
    NoValue(String),
    #[error("{0}")]
    Setting(String),
}

impl FromStr for Candidate {
    type Err = CandidateError;

    fn from_str(text: &str) -> Result<Self, CandidateError> {
        let mut candidate = Self { text: text.trim().to_owned(), ..Self::default() };
        let mut cpus = None;
        let parts = Vec::from_iter(text.split(';').map(str::trim).filter(|part| !part.is_empty()));
        for &part in &parts {
            let (word, rest) = part.split_once([':', '=']).unwrap_or((part, ""));
            let word = word.trim().to_lowercase();
            match &*word {
                "env" => candidate.add_variable(rest)?,
                "mem" => candidate.set_policy(rest)?,
                _ if Assignment::is_name(&word) => candidate.settings.push(part.to_owned()),
                _ => {
                    let chosen = match &*part.to_lowercase() {
                        "current" => CandidateCpus::Current,
                        "balanced" => CandidateCpus::Balanced,
                        _ => CandidateCpus::Selector(part.to_owned()),
                    };
                    if cpus.replace(chosen).is_some() {
                        return Err(unknown_setting(part).unwrap_or_else(|| CandidateError::CpusTwice(excerpt(part))));
                    }
                }
            }
        }
        if parts.is_empty() {
            return Err(CandidateError::Empty);
        }
        if let Some(bare) = candidate.assignments()?.iter().find(|assignment| assignment.value.is_none()) {
            return Err(CandidateError::NoValue(bare.name().to_owned()));
        }
        Ok(Self { cpus: cpus.unwrap_or_default(), ..candidate })
    }
}

/// For a part that is no selector: the error for a mistyped setting, if it looks like one. `ccd=3` is a selector.
pub fn unknown_setting(part: &str) -> Option<CandidateError> {
    let (name, _) = part.split_once('=')?;
    let is_selector = crate::topology::selector::is_keyword(name.trim());
    let error = Assignment::parse_all(&[part.to_owned()]).err()?;
    (!is_selector).then(|| CandidateError::Setting(format!("{error}, or else mem=POLICY or env:NAME=VALUE")))
}

impl Candidate {
    pub fn assignments(&self) -> Result<Vec<Assignment>, CandidateError> {
        Assignment::parse_all(&self.settings).map_err(|error| CandidateError::Setting(error.to_string()))
    }

    fn add_variable(&mut self, assignment: &str) -> Result<(), CandidateError> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let parts = assignment.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
        let (name, value) =
            parts.filter(|(name, _)| is_name(name)).ok_or_else(|| CandidateError::Variable(excerpt(assignment)))?;
        if self.environment.iter().any(|(known, _)| known == name) {
            return Err(CandidateError::Twice(excerpt(name)));
        }
        self.environment.push((name.to_owned(), value.to_owned()));
        Ok(())
    }

    fn set_policy(&mut self, typed: &str) -> Result<(), CandidateError> {
        let policy = POLICIES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(typed.trim()));
        let policy = policy.ok_or_else(|| CandidateError::Policy(excerpt(typed.trim())))?;
        self.policy.replace(policy).map_or(Ok(()), |_| Err(CandidateError::Twice("mem".to_owned())))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_wrong_word_is_named() {
        for (text, words) in [
            (" ; ", "it is empty"),
            ("node:0; ccd:1", "'ccd:1' chooses the CPUs a second time"),
            ("current; balanced", "'balanced' chooses"),
            ("node:0; governer=performance", "no setting 'governer'"),
            ("node:0; ccd=1", "'ccd=1' chooses"),
            ("thp", "'thp' has no value"),
            ("thp=never; THP=always", "thp is given twice"),
            ("thp=never mem=bind", "no setting 'mem'"),
            ("mem=spread", "'spread' is no memory policy"),
            ("mem=bind; mem=local", "'mem' is given twice"),
            ("env:OMP_NUM_THREADS", "'OMP_NUM_THREADS' is no variable"),
            ("env:A B=1", "'A B=1' is no variable"),
            ("env:A=1; env:A=2", "'A' is given twice"),
        ] {
            let error = text.parse::<Candidate>().unwrap_err().to_string();
            assert!(error.contains(words), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn parts_mean_the_same_in_any_order_case_and_spacing(
            parts in Just(["l3=1 + ccd:2", "THP = never", "Mem=Interleave", "ENV:Path=/a:/b=c", "env:B="]).prop_shuffle(),
            separator in " {0,2};[ ;]{0,2}",
        ) {
            let mut candidate: Candidate = parts.join(&separator).parse().unwrap();
            candidate.environment.sort();
            prop_assert_eq!(&candidate.cpus, &CandidateCpus::Selector("l3=1 + ccd:2".into()));
            prop_assert_eq!(candidate.assignments().unwrap()[0].value.clone(), Some("never".to_owned()));
            prop_assert_eq!(candidate.policy, Some(("interleave", Policy::Interleave)));
            prop_assert_eq!(candidate.environment, [("B".into(), "".into()), ("Path".into(), "/a:/b=c".into())]);
        }
    }
}
