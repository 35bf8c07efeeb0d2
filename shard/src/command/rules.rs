//! What the server's dispatch must know of a command, beyond Redis's flags.

bitflags::bitflags! {
    /// No reply shows these.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rules: u32 {
        /// It is no write, but it can add to the journal, and a read-only script must not call it.
        const HAS_EFFECTS = 1 << 0;
        /// A RESP2 connection may send it while it has subscriptions.
        const FOR_SUBSCRIBERS = 1 << 1;
        /// Its first argument is a channel that it publishes to.
        const PUBLISHES = 1 << 2;
        /// Its arguments are channels that it subscribes to.
        const SUBSCRIBES = 1 << 3;
        const SUBSCRIBES_TO_PATTERNS = 1 << 4;
        const UNSUBSCRIBES = 1 << 5;
        /// It has SORT's options BY and GET, which name keys by the data.
        const READS_BY_PATTERN = 1 << 6;
        /// It fails while a failed disk refuses writes, so that a health check notices.
        const CHECKS_DISK = 1 << 7;
        /// Only the clients that `enable-debug-command` names may send it.
        const PROTECTED = 1 << 8;
        /// ASKING still applies after it.
        const KEEPS_ASKING = 1 << 9;
        /// CLIENT CACHING still applies after it.
        const KEEPS_CACHING = 1 << 10;
        /// It shuts the server down, without waiting for the shards that a slow script holds.
        const ESCAPES_SLOW_SCRIPT = 1 << 11;
        /// Its reply shows no key's value, so it never waits for the append-only file.
        const SHOWS_NO_DATA = 1 << 12;
        /// It takes keys to another node.
        const MOVES_KEYS = 1 << 13;
        /// The cluster's control plane answers it.
        const CHANGES_TOPOLOGY = 1 << 14;
        /// Its arguments are another command's words, for monitors.
        const ECHOES = 1 << 15;
        /// Its client may get pushes afterwards.
        const LISTENS = 1 << 16;
        /// It finds keys by their labels, and its user must be allowed to read those.
        const READS_BY_LABEL = 1 << 17;
        /// It names a search index, and its user must be allowed the keys of that.
        const NAMES_INDEX = 1 << 18;
        /// It can read all shards in rounds, without holding them together.
        const INQUIRES = 1 << 19;
        /// In a cluster it needs every primary, unless this node has all slots.
        const SPANS_CLUSTER = 1 << 20;
        /// It names no key, but speaks for this node's slots, so only a primary in its tenure answers it.
        const NEEDS_TENURE = 1 << 21;
        /// With its fewest arguments, of which the first is its only key, it takes no longer than a
        /// lookup and a copy of its request and its reply.
        const BRIEF = 1 << 24;
        /// Redis spells it in capitals in the error for a wrong number of arguments.
        const NAMED_IN_CAPITALS = 1 << 28;
    }
}
