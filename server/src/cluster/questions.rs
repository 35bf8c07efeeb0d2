//! CLUSTER PLEDGE, as one node asks it of another and as that one answers.
//!
//! With two ids it asks a replica for its pledge. With one id twice it asks whether that node serves.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use parking_lot::Mutex;
use tessera_protocol::encode_request;

use super::contact::log_in;
use super::machine::{PeerAnswer, PeerQuestion};
use super::position::DataPosition;
use super::status::SyncState;
use super::tenure::Moment;
use super::{Address, Cluster, Id, pledge, role};
use crate::net::peer::Peer;

pub(super) fn ask(
    cluster: &'static Cluster,
    kept: &Mutex<BTreeMap<Id, Peer>>,
    me: Id,
    question: PeerQuestion,
    to: Address,
) -> PeerAnswer {
    let (config, mut requests, id) = (cluster.config.get(), Vec::new(), question.peer);
    let count = 1 + usize::from(log_in(&config, &mut requests));
    // Another node may have the peer's address by now.
    let primary = if question.is_for_pledge { me } else { id };
    encode_request(
        &mut requests,
        &[b"CLUSTER", &b"PLEDGE"[..], id.as_ref(), primary.as_ref()],
    );
    let peer = (kept.lock().remove(&id))
        .filter(|peer| (&peer.address.0, peer.address.1) == (&to.ip, to.port));
    let (mut peer, mut answer) = (
        peer.unwrap_or_else(|| Peer::new(to.ip, to.port)),
        PeerAnswer::Silent,
    );
    let on_reply = |reply: Result<&[u8], &[u8]>| {
        answer = reply.map_or(PeerAnswer::No, |text| PeerAnswer::Yes(parse_data(text)));
    };
    match (peer.connect(&config, pledge::TERM / 2))
        .and_then(|()| peer.go_on(&requests, count, on_reply))
    {
        Ok(()) if question.is_for_pledge => _ = kept.lock().insert(id, peer),
        Ok(()) => {}
        Err(failure) if failure.cause.kind() == ErrorKind::ConnectionRefused => {
            return PeerAnswer::Refused;
        }
        Err(_) => return PeerAnswer::Silent,
    }
    answer
}

fn parse_data(reply: &[u8]) -> Option<(SyncState, Option<DataPosition>)> {
    let mut words = str::from_utf8(reply).ok()?.split(' ').skip(1);
    Some((
        SyncState::parse(words.next()?)?,
        words.next().and_then(DataPosition::parse),
    ))
}

/// The reply, unless the answer is no.
pub(crate) fn answer(cluster: &'static Cluster, me: Id, primary: Id) -> Option<String> {
    let is_yes = match primary == me {
        true => cluster.tenure.current().is_some(),
        false => cluster.pledges.give(primary, Moment::now()),
    };
    let (sync_state, position) = role::assess_data(cluster);
    let position = position.map_or(String::new(), |position| format!(" {position}"));
    is_yes.then(|| format!("OK {}{position}", sync_state.name()))
}
