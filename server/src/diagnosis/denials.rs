//! The recent denials, for ACL LOG.

use std::collections::VecDeque;

use tessera_protocol::Reply;
use tessera_shard::Millis;

use super::{Counter, Diagnosis};
use crate::acl::{Denial, Reason};
use crate::client::{Activity, Client, Session};
use crate::command::Entry;

/// A denial counts towards one of this many latest records, if that is alike and this recent.
const GROUPED_RECORDS: usize = 10;
const GROUPED_MILLIS: Millis = 60_000;
/// How much of a key, a channel or a user's name is kept.
const MAX_TEXT: usize = 4096;

/// Where a command was refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DenialContext {
    TopLevel,
    Transaction,
    Script,
}

#[derive(PartialEq)]
struct Case {
    reason: Reason,
    context: DenialContext,
    object: Box<[u8]>,
    user: Box<[u8]>,
}

struct DenialRecord {
    case: Case,
    id: u64,
    count: u64,
    created: Millis,
    updated: Millis,
    client: String,
}

#[derive(Default)]
pub(crate) struct DenialLog {
    /// The latest first.
    records: VecDeque<DenialRecord>,
    next_id: u64,
}

impl DenialLog {
    fn add(&mut self, case: Case, client: String, now: Millis, max_len: usize) {
        let is_alike =
            |old: &DenialRecord| old.case == case && (now - old.updated).abs() <= GROUPED_MILLIS;
        let alike = self.records.iter().take(GROUPED_RECORDS).position(is_alike);
        let (id, count, created) = match alike.and_then(|at| self.records.remove(at)) {
            Some(old) => (old.id, old.count + 1, old.created),
            None => (self.next_id, 1, now),
        };
        self.next_id = self.next_id.max(id + 1);
        self.records.push_front(DenialRecord {
            case,
            id,
            count,
            created,
            updated: now,
            client,
        });
        self.records.truncate(max_len);
    }

    pub(crate) fn clear(&mut self) {
        self.records.clear();
    }

    pub(crate) fn write(&self, count: usize, now: Millis, reply: &mut Reply) {
        reply.array(count.min(self.records.len()));
        (self.records.iter().take(count)).for_each(|record| record.write(now, reply));
    }
}

impl DenialRecord {
    fn write(&self, now: Millis, reply: &mut Reply) {
        let reason = match self.case.reason {
            Reason::Command => "command",
            Reason::Key => "key",
            Reason::Channel => "channel",
            Reason::Auth => "auth",
            Reason::Certificate => "tls-cert",
        };
        let context = match self.case.context {
            DenialContext::TopLevel => "toplevel",
            DenialContext::Transaction => "multi",
            DenialContext::Script => "lua",
        };
        reply.map(10);
        reply.bulk("count");
        reply.integer(self.count as i64);
        for text in ["reason", reason, "context", context, "object"] {
            reply.bulk(text);
        }
        reply.bulk(&self.case.object);
        reply.bulk("username");
        reply.bulk(&self.case.user);
        reply.bulk("age-seconds");
        reply.double((now - self.updated).max(0) as f64 / 1000.0);
        reply.bulk("client-info");
        reply.bulk(self.client.trim_end());
        for (name, number) in [
            ("entry-id", self.id as i64),
            ("timestamp-created", self.created),
            ("timestamp-last-updated", self.updated),
        ] {
            reply.bulk(name);
            reply.integer(number);
        }
    }
}

impl Diagnosis {
    /// Counts and logs it for a session, whose latest command it concerns.
    #[cold]
    pub(crate) fn report_denial(
        &self,
        denial: &Denial,
        session: &Session,
        context: DenialContext,
        now: Millis,
    ) {
        let mut activity = *session.client.activity.lock();
        session.describe(&mut activity);
        self.record_denial(denial, Some((&session.client, activity)), context, now);
    }

    /// The same for a command of a script, which `entry` runs.
    #[cold]
    pub(crate) fn report_denial_in_script(
        &self,
        denial: &Denial,
        client: u64,
        entry: &'static Entry,
        now: Millis,
    ) {
        let client = self.clients.get(client);
        let caller = client.as_deref().map(|client| {
            let last_command = Some(entry);
            (
                client,
                Activity {
                    last_command,
                    ..*client.activity.lock()
                },
            )
        });
        self.record_denial(denial, caller, DenialContext::Script, now);
    }

    fn record_denial(
        &self,
        denial: &Denial,
        caller: Option<(&Client, Activity)>,
        context: DenialContext,
        now: Millis,
    ) {
        let counter = match denial.reason {
            Reason::Command => Counter::DeniedCommands,
            Reason::Key => Counter::DeniedKeys,
            Reason::Channel => Counter::DeniedChannels,
            Reason::Auth => Counter::DeniedLogins,
            Reason::Certificate => Counter::DeniedCertificates,
        };
        self.counters.add(0, counter, 1);
        let shorten = |text: &[u8]| text[..text.len().min(MAX_TEXT)].into();
        let case = Case {
            reason: denial.reason,
            context,
            object: shorten(denial.object),
            user: shorten(denial.user),
        };
        let client = caller.map(|(client, activity)| self.clients.describe(client, &activity, now));
        let max_len = self.config.get().access.acllog_max_len;
        (self.denials.lock()).add(case, client.unwrap_or_default(), now, max_len);
    }
}
