//! Which of a process's mapped files hold its own data. A library lies wherever it was first read, and says
//! nothing about how well the process is placed.

/// What backs shared memory. Its pages have no `anon=`, and yet belong to the process.
const SHARED_MEMORY: [&str; 5] = ["/dev/zero", "/dev/shm/", "/SYSV", "/memfd:", "[anon_shmem:"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    SharedMemory,
    /// The program or a library.
    Code,
    /// The process's own for as long as no other maps it.
    Data,
}

#[derive(Default)]
pub struct MappedFiles {
    pub executable: Option<String>,
    /// Where tmpfs is mounted, each with a final slash.
    pub memory_folders: Vec<String>,
    /// The same for hugetlbfs.
    pub huge_folders: Vec<String>,
    pub has_hugetlb: bool,
}

impl MappedFiles {
    pub fn kind_of(&self, path: &str) -> FileKind {
        let name = path.trim_end_matches(" (deleted)");
        let mut memory = SHARED_MEMORY.into_iter().chain(self.memory_folders.iter().map(String::as_str));
        match () {
            () if name.ends_with(".so") || name.contains(".so.") || self.executable.as_deref() == Some(path) => {
                FileKind::Code
            }
            () if memory.any(|start| path.starts_with(start)) => FileKind::SharedMemory,
            () => FileKind::Data,
        }
    }
}
