//! The scripts that have run past `busy-reply-threshold`. Several can, on different shards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tessera_shard::{CommandError, CommandResult, OwnedArgs};

/// Which of the two kinds of Lua code runs. Each has its own KILL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CodeKind {
    Script,
    Function,
}

impl CodeKind {
    /// The answer to other commands meanwhile.
    pub(crate) fn refusal(self) -> CommandError {
        CommandError::Message(match self {
            Self::Script => {
                "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE."
            }
            Self::Function => {
                "BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE."
            }
        })
    }
}

/// A script is killed or writes, never both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Open,
    HasWritten,
    Killed,
}

pub(crate) struct Slow {
    pub(crate) kind: CodeKind,
    pub(crate) name: Box<[u8]>,
    /// The whole request.
    pub(crate) command: OwnedArgs,
    pub(crate) since: Instant,
    pub(super) fate: Mutex<Fate>,
}

impl Slow {
    /// Tells whether this is now its fate.
    pub(super) fn seal(&self, wanted: Fate) -> bool {
        let mut fate = self.fate.lock();
        if *fate == Fate::Open {
            *fate = wanted;
        }
        *fate == wanted
    }
}

#[derive(Default)]
pub(crate) struct Busy {
    slow: Mutex<Vec<Arc<Slow>>>,
    is_busy: AtomicBool,
}

impl Busy {
    /// The one that has been slow for longest.
    #[inline]
    pub(crate) fn first(&self) -> Option<Arc<Slow>> {
        self.is_busy
            .load(Ordering::Acquire)
            .then(|| self.slow.lock().first().cloned())?
    }

    #[inline]
    pub(crate) fn kind(&self) -> Option<CodeKind> {
        Some(self.first()?.kind)
    }

    pub(super) fn add(&self, script: Arc<Slow>) {
        let mut slow = self.slow.lock();
        slow.push(script);
        self.is_busy.store(true, Ordering::Release);
    }

    pub(super) fn remove(&self, script: &Arc<Slow>) {
        let mut slow = self.slow.lock();
        slow.retain(|other| !Arc::ptr_eq(other, script));
        self.is_busy.store(!slow.is_empty(), Ordering::Release);
    }

    /// Stops every slow script of a kind that has not written.
    pub(crate) fn kill(&self, kind: CodeKind) -> CommandResult {
        let slow = self.slow.lock();
        let of_kind = slow.iter().filter(|script| script.kind == kind);
        let killed = of_kind.filter(|script| script.seal(Fate::Killed)).count();
        match slow.first() {
            None => Err(CommandError::Message(
                "NOTBUSY No scripts in execution right now.",
            )),
            Some(_) if killed > 0 => Ok(()),
            Some(first) if *first.fate.lock() != Fate::HasWritten => Err(first.kind.refusal()),
            Some(_) => Err(CommandError::Message(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. \
                 You can either wait the script termination or kill the server in a hard way using \
                 the SHUTDOWN NOSAVE command.",
            )),
        }
    }
}
