//! Clients: who is connected, the state that their commands build up, and what holds them back.

mod active_cores;
mod address;
mod description;
mod directory;
mod gate;
mod greeting;
mod handlers;
mod monitors;
mod pause;
mod registry;
mod session;
mod survey;

pub(crate) use self::active_cores::Deal;
pub(crate) use self::address::Address;
pub(crate) use self::description::seconds_since;
pub(crate) use self::directory::Locations;
pub(crate) use self::gate::{Conditions, Gate};
pub(crate) use self::greeting::{Greeting, SnapshotFilter};
pub(crate) use self::handlers::{Handlers, SessionCall};
pub(crate) use self::monitors::{Monitoring, Monitors};
pub(crate) use self::pause::{Extent, PauseReason};
pub(crate) use self::registry::{Activity, Client, Clients, Endpoints};
pub(crate) use self::session::{
    InternalCommand, Reception, Session, Tracking, TrackingMode, Transaction,
};
