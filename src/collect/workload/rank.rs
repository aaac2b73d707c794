//! A process's MPI rank, from the variables that its launcher puts into its environment.

/// Open MPI, PMIx, and the PMI of MPICH and Intel MPI.
const MPI_RANK: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];
/// Each launcher's variable for the rank among those on this host, and for their number.
const MPI_LOCAL: [(&str, &str); 3] = [
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"),
];
/// Slurm numbers its batch, extern and interactive steps from here on.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub number: u32,
    /// False if only Slurm has numbered it. Slurm also numbers the daemons that `mpirun` starts through it.
    pub is_from_mpi: bool,
}

/// A rank's place among the ranks on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalRank {
    pub index: usize,
    pub count: Option<usize>,
}

/// Looks up a variable of a process's environment.
pub struct Environment<F>(pub F);

impl<F: Fn(&str) -> Option<String>> Environment<F> {
    fn number(&self, name: &str) -> Option<u32> {
        self.0(name)?.trim().parse().ok()
    }

    /// A batch script has Slurm's variables too, but is not a task of `srun`.
    fn slurm_number(&self, name: &str) -> Option<u32> {
        let step = self.number("SLURM_STEP_ID").or_else(|| self.number("SLURM_STEPID"));
        let is_task =
            step.map_or_else(|| self.0("ENVIRONMENT").as_deref() != Some("BATCH"), |step| step < FIRST_SPECIAL_STEP);
        if is_task { self.number(name) } else { None }
    }

    pub fn is_slurm_task(&self) -> bool {
        self.slurm_number("SLURM_LOCALID").is_some()
    }

    pub fn rank(&self) -> Option<Rank> {
        let of_mpi = MPI_RANK.iter().find_map(|name| self.number(name));
        Some(Rank { number: of_mpi.or_else(|| self.slurm_number("SLURM_PROCID"))?, is_from_mpi: of_mpi.is_some() })
    }

    /// If the launcher gives no local number, the rank in the whole job is used.
    pub fn local_rank(&self) -> Option<LocalRank> {
        let of_mpi = MPI_LOCAL.iter().find_map(|(index, count)| Some((self.number(index)?, self.number(count))));
        let of_slurm = || Some((self.slurm_number("SLURM_LOCALID")?, self.slurm_tasks_here()));
        let (index, count) = of_mpi.or_else(of_slurm).or_else(|| Some((self.rank()?.number, None)))?;
        Some(LocalRank {
            index: index as usize,
            count: count.filter(|&count| count > index).map(|count| count as usize),
        })
    }

    /// From a list such as `4(x2),3`, which has an entry for each node of the step.
    fn slurm_tasks_here(&self) -> Option<u32> {
        let mut node = self.number("SLURM_NODEID").unwrap_or(0);
        for entry in self.0("SLURM_STEP_TASKS_PER_NODE")?.split(',') {
            let (tasks, nodes) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
            match node.checked_sub(nodes.parse().ok()?) {
                Some(later) => node = later,
                None => return tasks.parse().ok(),
            }
        }
        None
    }
}

/// From the content of `/proc/PID/environ`.
fn environment(environ: &[u8]) -> Environment<impl Fn(&str) -> Option<String>> {
    Environment(move |name: &str| {
        let mut variables = environ.split(|&byte| byte == 0);
        let value = variables.find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    })
}

pub fn parse(environ: &[u8]) -> Option<Rank> {
    environment(environ).rank()
}

pub fn slurm_job(environ: &[u8]) -> Option<u32> {
    environment(environ).number("SLURM_JOB_ID")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_launcher_gives_the_rank_and_its_place_on_this_host() {
        for (variables, expected) in [
            ("OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=4", Some((9, 1, Some(4)))),
            ("SLURM_PROCID=0 SLURM_LOCALID=0 PMI_RANK=5 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3", Some((5, 2, Some(3)))),
            (
                "ENVIRONMENT=BATCH SLURM_STEP_ID=0 SLURM_PROCID=9 SLURM_LOCALID=1 SLURM_NODEID=2 \
                 SLURM_STEP_TASKS_PER_NODE=4(x2),3",
                Some((9, 1, Some(3))),
            ),
            ("PMI_RANK=7", Some((7, 7, None))),
            ("ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_LOCALID=0", None),
            ("SLURM_STEP_ID=4294967290 SLURM_PROCID=0 SLURM_LOCALID=0", None),
            ("MY_PMI_RANK=1 PMI_RANKS=2 PMI_RANK=x", None),
        ] {
            let value = |name: &str| {
                variables.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
            };
            let (rank, local) = (parse(variables.replace(' ', "\0").as_bytes()), Environment(value).local_rank());
            assert_eq!(rank.is_some(), local.is_some(), "{variables}");
            assert_eq!(rank.zip(local).map(|(rank, local)| (rank.number, local.index, local.count)), expected);
        }
    }
}
