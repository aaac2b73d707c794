//! Where this user's history is kept.

use std::env;
use std::path::PathBuf;

use crate::sys;

/// None for a user without a home folder.
pub fn default_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(chosen) = variable("EPYCTOP_HISTORY_DIR") {
        return Some(chosen);
    }
    if sys::effective_uid() == 0 {
        return Some("/var/lib/epyctop/history".into());
    }
    let state = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("epyctop/history"))
}
