//! `roundel cluster join`: bringing in a node that is already running, and has no seed that leads here.
//!
//! A member sends it the map. If it has nothing to lose it forgets any cluster of its own, and then
//! applies to join like any new node.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use roundel_ring::{ClusterMap, Life, Member, Slot};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::change::{DECISION_TIME, Survey};
use super::{ChangeError, Plan};
use crate::node::saved::Saved;
use crate::node::{Node, StartError};
use crate::peer::control::MapAndContacts;
use crate::store::Store;

/// What any holder of the secret may ask of a node, whichever cluster either is in.
#[derive(Debug, Serialize, Deserialize)]
pub enum Errand {
    Enquire,
    /// Would it join this cluster?
    Sound(Arc<ClusterMap>),
    Invite(MapAndContacts),
}

/// Who a node is, and where it stands.
#[derive(Debug, Serialize, Deserialize)]
pub struct Standing {
    /// As it would join, but for its life and slot.
    pub member: Member,
    /// Of the cluster that has taken it in, if one has.
    pub map: Option<Arc<ClusterMap>>,
    pub is_founding: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it is a member of another cluster of {0} nodes; `roundel cluster leave` it there, and empty its data dir")]
    HasCompany(usize),
    #[error("it holds data, which joining would lose; back that up if you need it, and empty its data dir")]
    HasData,
    #[error(transparent)]
    Settings(#[from] StartError),
}

impl Node {
    pub(crate) async fn run_errand(&self, errand: Errand) -> Result<Standing, String> {
        // Before the map is read, so that a node that is founding is seen to be or to have.
        let is_founding = self.founding.load(SeqCst);
        let outcome = match errand {
            Errand::Enquire => Ok(()),
            Errand::Sound(map) => self.check_can_enter(&self.keeper.lock().await.saved, &map),
            Errand::Invite(MapAndContacts { map, contacts }) => {
                self.enter(map).await.map(|()| self.learn_contacts(contacts))
            }
        };
        outcome.map_err(|refusal| refusal.to_string())?;
        let map = self.keeper.lock().await.saved.map.clone();
        Ok(Standing { member: self.as_member(Life(0), Slot(0)), map, is_founding })
    }

    fn check_can_enter(&self, saved: &Saved, map: &ClusterMap) -> Result<(), Refusal> {
        match &saved.map {
            Some(own) if own.cluster == map.cluster => return Ok(()),
            Some(own) if own.members().count() > 1 => return Err(Refusal::HasCompany(own.members().count())),
            // A change here is the refill of a damaged log.
            Some(own) if own.change.is_some() || self.store().counts().values > 0 => return Err(Refusal::HasData),
            _ => {}
        }
        if self.view().is_some_and(|view| view.map.cache && !map.cache) {
            return Err(StartError::IsDurable.into());
        }
        Ok(self.check_settings(map)?)
    }

    /// Becomes an applicant to the cluster of `map`, unless that would lose anything.
    pub(super) async fn enter(&self, map: Arc<ClusterMap>) -> Result<(), Refusal> {
        let mut kept = self.keeper.lock().await;
        if self.cluster() == map.cluster {
            return Ok(());
        }
        {
            // Clients may be writing. Between the check and the switch, none may be told that it worked.
            let _gate = self.view_gate.write();
            self.check_can_enter(&kept.saved, &map)?;
            self.switch_off_voting();
        }
        let forget = |saved: &mut Saved| {
            saved.former_life = saved.former_life.or(saved.life.take());
            (saved.map, saved.admitted, saved.vote) = Default::default();
        };
        let saved = kept.update(forget).await;
        if saved.is_ok() {
            tracing::info!("joining cluster {}", map.cluster);
            self.driver.forget_reports();
            self.switch_view(map, Arc::new(Store::in_memory(self.store_options(Life(0), false))));
        }
        self.mending.store(false, Relaxed);
        Ok(saved.map_err(StartError::disk)?)
    }

    /// The caller holds `view_gate` for writing.
    fn switch_off_voting(&self) {
        self.mending.store(true, Relaxed);
        self.set_solo(&self.store(), false);
    }

    /// What admitting the node at the peer address `address` would move.
    pub async fn plan_admission(self: &Arc<Self>, address: &str) -> Result<Plan, ChangeError> {
        let map = self.view().ok_or(ChangeError::NotJoined)?.map.clone();
        let newcomer = self.ask_stranger(address, Errand::Sound(map)).await?;
        let survey = self.queued(|survey| survey.admitting(&newcomer)).await?;
        Ok(Plan::of(&survey.admitting(&newcomer)?, &survey.reports))
    }

    /// Returns once the node at `address` is a member and holds its share.
    pub async fn admit_node(self: &Arc<Self>, address: &str) -> Result<(), ChangeError> {
        self.plan_admission(address).await?;
        let map = self.view_when(|_| true).await.map.clone();
        let contacts = self.peers.contacts().into_iter().chain([self.contact()]).collect();
        let node = self.ask_stranger(address, Errand::Invite(MapAndContacts { map, contacts })).await?.node;
        let applied =
            self.view_where(|view| view.map.target().member(node).is_some(), Instant::now() + 2 * DECISION_TIME);
        let cause = "it agreed, but has not applied yet and may still; its log says why".into();
        applied.await.ok_or_else(|| ChangeError::CannotJoin { address: address.into(), cause })?;
        self.await_ring(|ring| ring.member(node).is_some()).await
    }

    async fn ask_stranger(&self, address: &str, errand: Errand) -> Result<Member, ChangeError> {
        let answer = self.send_errand(address, errand).await.unwrap_or_else(|error| {
            Err(format!(
                "{error}; give the --peer-listen address of a node that runs with this cluster's --secret-file"
            ))
        });
        answer
            .map(|standing| standing.member)
            .map_err(|cause| ChangeError::CannotJoin { address: address.into(), cause })
    }
}

impl Survey {
    /// The map that the newcomer's application would lead to.
    fn admitting(&self, newcomer: &Member) -> Result<ClusterMap, ChangeError> {
        let (mut next, ring) = (self.view.map.successor(), self.view.map.target());
        if ring.member(newcomer.node).is_none() {
            let member = Member { slot: next.take_slot(), ..newcomer.clone() };
            let ring = match ring.named(&member.name).filter(|namesake| self.is_down(namesake)) {
                Some(namesake) => ring.with_replaced(namesake.node, member)?,
                None => ring.with_member(member)?,
            };
            self.head_for(&mut next, ring, false)?;
        }
        Ok(next)
    }
}
