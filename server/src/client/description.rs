//! A client's line in CLIENT LIST, CLIENT INFO and ACL LOG.

use tessera_shard::Millis;

use super::{Activity, Client, Clients, TrackingMode};

impl Clients {
    /// A client's line. Libraries expect Redis's buffer fields; those of buffers that do not exist here
    /// are zero.
    pub(crate) fn describe(&self, client: &Client, activity: &Activity, now: Millis) -> String {
        let (core, labels) = (self.core_of(client.id), client.labels.lock());
        let (queued, queued_bytes) = activity
            .queued
            .map_or((-1, 0), |(len, bytes)| (len as i64, bytes));
        let flags = flag_letters(client, activity);
        let [channels, patterns, shard_channels] = activity.subscriptions;
        let redirect = (activity.tracking).map_or(-1, |_| activity.redirect.unwrap_or(0) as i64);
        format!(
            "id={id} addr={remote} laddr={local} fd={descriptor} name={name} age={age} idle={idle} \
         flags={flags} db={database} sub={channels} psub={patterns} ssub={shard_channels} \
         multi={queued} watch={watched} \
         qbuf={input} qbuf-free={room} argv-mem=0 multi-mem={queued_bytes} rbs=0 rbp=0 obl=0 oll=0 \
         omem={output} omem-shared=0 omem-unshared={output} tot-mem={memory} events={events} \
         cmd={command} user={user} redir={redirect} resp={protocol} \
         lib-name={library} lib-ver={version} \
         io-thread={core} tot-net-in={received} tot-net-out={sent} tot-cmds={commands}\n",
            id = client.id,
            remote = client.endpoints.remote,
            local = client.endpoints.local,
            descriptor = client.endpoints.descriptor,
            name = String::from_utf8_lossy(&labels.name),
            age = seconds_since(client.connected_at, now),
            idle = seconds_since(activity.last_active, now),
            database = activity.database,
            watched = activity.watched_keys,
            input = activity.input_bytes,
            room = activity.input_memory.saturating_sub(activity.input_bytes),
            output = activity.output_bytes,
            memory = activity.memory(),
            user = String::from_utf8_lossy(labels.user()),
            events = if activity.output_bytes > 0 { "rw" } else { "r" },
            command = activity
                .last_command
                .map_or("NULL", |entry| entry.command.name),
            protocol = activity.protocol as u8,
            library = String::from_utf8_lossy(&labels.library_name),
            version = String::from_utf8_lossy(&labels.library_version),
            received = activity.total_input_bytes,
            sent = activity.total_output_bytes,
            commands = activity.total_commands,
        )
    }
}

fn flag_letters(client: &Client, activity: &Activity) -> String {
    let flags = [
        ('O', activity.is_monitor),
        ('S', activity.is_replica),
        ('M', activity.is_primary),
        ('P', activity.is_subscribed()),
        ('x', activity.queued.is_some()),
        ('b', activity.is_blocked || activity.is_paused),
        ('t', activity.tracking.is_some()),
        ('R', activity.is_redirect_broken),
        ('B', activity.tracking == Some(TrackingMode::Broadcast)),
        ('U', client.endpoints.remote.is_unix()),
        ('e', activity.no_evict),
        ('T', activity.no_touch),
    ];
    let letters: String = flags
        .into_iter()
        .filter_map(|(letter, is_set)| is_set.then_some(letter))
        .collect();
    if letters.is_empty() {
        "N".into()
    } else {
        letters
    }
}

pub(crate) fn seconds_since(then: Millis, now: Millis) -> i64 {
    (now - then).max(0) / 1000
}
