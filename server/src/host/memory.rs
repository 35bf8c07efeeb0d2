//! How much memory the process may use: the limit of its cgroup, or else the machine's.

use std::fs;
use std::path::{Component, Path, PathBuf};

use nix::sys::sysinfo::sysinfo;

/// Names a directory whose `cgroup` and `mountinfo` are read in the place of the process's own.
const PROC_VARIABLE: &str = "TESSERA_PROC_SELF";

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostMemory {
    /// The tightest limit of the process's cgroup and its ancestors. The machine has more.
    Cgroup(usize),
    Machine(usize),
}

impl HostMemory {
    pub(crate) fn read() -> Self {
        let machine = sysinfo().map_or(usize::MAX, |system| system.ram_total() as usize);
        let proc = std::env::var_os(PROC_VARIABLE).unwrap_or("/proc/self".into());
        // Version 1 spells "no limit" as a huge number.
        (cgroup_limit(proc.as_ref()).filter(|limit| *limit < machine))
            .map_or(Self::Machine(machine), Self::Cgroup)
    }

    pub(crate) fn bytes(self) -> usize {
        let (Self::Cgroup(bytes) | Self::Machine(bytes)) = self;
        bytes
    }
}

impl std::fmt::Display for HostMemory {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Cgroup(bytes) => write!(formatter, "the cgroup's limit of {} MiB", bytes >> 20),
            Self::Machine(bytes) => write!(formatter, "the machine's {} MiB", bytes >> 20),
        }
    }
}

/// A file that cannot be read sets no limit.
fn read(path: PathBuf) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn cgroup_limit(proc: &Path) -> Option<usize> {
    let (groups, mounts) = (read(proc.join("cgroup")), read(proc.join("mountinfo")));
    let limit_of = |mount: Mount| {
        let own = mount.directory_of(&groups)?;
        let visible = (own.ancestors()).take_while(|group| group.starts_with(&mount.point));
        visible.filter_map(|group| mount.limit_in(group)).min()
    };
    (mounts.lines().filter_map(Mount::parse))
        .filter_map(limit_of)
        .min()
}

/// A mounted hierarchy of cgroups that may limit memory.
struct Mount {
    is_version_1: bool,
    /// The cgroup that is at the mount point.
    root: PathBuf,
    point: PathBuf,
}

impl Mount {
    /// Reads a line of `mountinfo`, which proc(5) describes.
    fn parse(line: &str) -> Option<Self> {
        let (mount, source) = line.split_once(" - ")?;
        let is_version_1 = match source.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => false,
            ["cgroup", _, options] if names_memory(options) => true,
            _ => return None,
        };
        let mut paths = mount.split(' ').skip(3).map(unescape);
        Some(Self {
            is_version_1,
            root: paths.next()?,
            point: paths.next()?,
        })
    }

    /// Where the process's cgroup is, given the lines of its `cgroup` file, if this mount shows it.
    fn directory_of(&self, groups: &str) -> Option<PathBuf> {
        let own = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_here = match self.is_version_1 {
                true => names_memory(controllers),
                false => controllers.is_empty(),
            };
            is_here.then_some(path)
        })?;
        let below = Path::new(own).strip_prefix(&self.root).ok()?;
        let is_inside = below.components().all(|part| part != Component::ParentDir);
        is_inside.then(|| self.point.join(below))
    }

    fn limit_in(&self, group: &Path) -> Option<usize> {
        let number = |text: &str| text.trim().parse().ok();
        let setting = |name| number(&read(group.join(name)));
        let limits = if self.is_version_1 {
            // This one covers the ancestors that a container cannot see.
            let inherited = (read(group.join("memory.stat")).lines())
                .find_map(|line| number(line.strip_prefix("hierarchical_memory_limit ")?));
            [setting("memory.limit_in_bytes"), inherited]
        } else {
            // Above `memory.high` the kernel all but stops a process.
            [setting("memory.max"), setting("memory.high")]
        };
        limits.into_iter().flatten().min()
    }
}

fn names_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

fn unescape(path: &str) -> PathBuf {
    let escapes = [("040", " "), ("011", "\t"), ("012", "\n"), ("134", "\\")];
    let replace = |path: String, (code, text)| path.replace(&format!("\\{code}"), text);
    escapes.into_iter().fold(path.to_owned(), replace).into()
}
