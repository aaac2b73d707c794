//! Decides which mapped files hold a process's own data. A library's pages are on whichever node first read them, so
//! they say nothing about how well the process is placed.

/// Path prefixes of shared memory. Its pages have no `anon=` count, but still belong to the process.
const SHARED_MEMORY: [&str; 5] = ["/dev/zero", "/dev/shm/", "/SYSV", "/memfd:", "[anon_shmem:"];

/// What a mapped file is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    SharedMemory,
    /// The program or a library.
    Code,
    /// Any other file. It counts as the process's own unless another process maps it too.
    Data,
}

/// The facts about a process that are needed to classify its mapped files.
#[derive(Default)]
pub struct MappedFiles {
    pub executable: Option<String>,
    /// The tmpfs mount points, each with a trailing slash.
    pub memory_folders: Vec<String>,
    /// The hugetlbfs mount points, each with a trailing slash.
    pub huge_folders: Vec<String>,
    pub has_hugetlb: bool,
}

impl MappedFiles {
    pub fn kind_of(&self, path: &str) -> FileKind {
        let name = path.trim_end_matches(" (deleted)");
        let mut memory = SHARED_MEMORY.into_iter().chain(self.memory_folders.iter().map(String::as_str));
        if name.ends_with(".so") || name.contains(".so.") || self.executable.as_deref() == Some(path) {
            FileKind::Code
        } else if memory.any(|start| path.starts_with(start)) {
            FileKind::SharedMemory
        } else {
            FileKind::Data
        }
    }
}
