//! A figure is true or absent. An absent one has a reason, and an estimate says that it is one.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    /// It is approximate, or a total with parts missing.
    pub estimated: bool,
}

impl Figure {
    pub fn with_decimals(self, decimals: usize) -> String {
        format!("{}{:.decimals$}", if self.estimated { "~" } else { "" }, self.value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Offline,
    /// There is no source, or no two readings of it. The sample's `Sources` say why.
    NotMeasured,
    /// A clock while busy, of CPUs that never were.
    NeverBusy,
    /// The figure does not exist at this level, as watts for one thread.
    NotApplicable,
}

pub type Reading = Result<Figure, Missing>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Percent,
    Megahertz,
    Ratio,
    Watts,
    Celsius,
}

pub const ABSENT: &str = "–";

impl Unit {
    /// The cells that its largest exact figure takes.
    pub fn width(self) -> usize {
        match self {
            Self::Percent => 5,
            Self::Megahertz | Self::Ratio | Self::Watts => 4,
            Self::Celsius => 3,
        }
    }

    /// `~` marks an estimate and `–` a missing figure.
    pub fn format(self, reading: Reading) -> String {
        match reading {
            Ok(figure) => figure.with_decimals(match self {
                Self::Percent => 1,
                Self::Ratio => 2,
                Self::Watts if figure.value < 9.95 => 1,
                Self::Watts | Self::Megahertz | Self::Celsius => 0,
            }),
            Err(Missing::NotApplicable) => String::new(),
            Err(_) => ABSENT.to_owned(),
        }
    }
}

/// A percentage to the given number of decimals, or the mark of a missing figure.
pub fn percent(value: Option<f64>, decimals: usize) -> String {
    value.map_or_else(|| ABSENT.to_owned(), |value| format!("{value:.decimals$}"))
}

/// `0`, `0.3`, `9870`, `41.2k` or `1.25M`: at most five cells.
pub fn per_second(rate: Option<f64>) -> String {
    match rate {
        None => ABSENT.to_owned(),
        Some(rate @ 0.05..0.95) => format!("{rate:.1}"),
        Some(rate @ ..9_999.5) => format!("{rate:.0}"),
        Some(rate @ ..99_950.0) => format!("{:.1}k", rate / 1e3),
        Some(rate @ ..999_500.0) => format!("{:.0}k", rate / 1e3),
        Some(rate @ ..9_995_000.0) => format!("{:.2}M", rate / 1e6),
        Some(rate) => format!("{:.0}M", rate / 1e6),
    }
}

/// `12.4 GiB`, `300 MiB`, `0`.
pub fn size(bytes: u64) -> String {
    if bytes == 0 {
        return "0".to_owned();
    }
    let mut value = bytes as f64;
    for unit in ["B", "KiB", "MiB", "GiB"] {
        if value < 999.5 {
            let decimals = usize::from(value < 99.95 && value.fract() != 0.0);
            return format!("{value:.decimals$} {unit}");
        }
        value /= 1024.0;
    }
    format!("{value:.1} TiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_at_most_three_digits() {
        for (bytes, words) in [
            (0, "0"),
            (4096, "4 KiB"),
            (32 << 20, "32 MiB"),
            (13_314_398_617, "12.4 GiB"),
            (1000 << 20, "1.0 GiB"),
            (3 << 39, "1.5 TiB"),
        ] {
            assert_eq!(size(bytes), words);
        }
    }
}
