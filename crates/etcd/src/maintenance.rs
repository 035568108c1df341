//! A member's status and health, and compaction, defragmentation and alarms.

use std::{net::Ipv4Addr, time::Duration};

use stockman_api::etcd::{Alarm, MemberId, MemberList};
use tonic::{Code, body::Body, transport::Channel};
use tower::ServiceExt;

use crate::{
    client::{Etcd, LOCAL, READ_TIMEOUT},
    error::{Error, Result},
    messages::{
        self, AlarmAction, AlarmRequest, AlarmResponse, AlarmType, CompactionRequest,
        StatusResponse,
    },
};

/// Compaction and defragmentation go through the whole database.
const MAINTENANCE_TIMEOUT: Duration = Duration::from_secs(300);

/// What one member believes, whether or not there is a quorum.
#[derive(Debug, PartialEq)]
pub struct Status {
    pub id: MemberId,
    pub leader: Option<MemberId>,
    pub learner: bool,
    pub has_alarm: bool,
    pub(crate) revision: u64,
    pub(crate) size: u64,
    pub(crate) used: u64,
}

impl Status {
    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.id)
    }
}

impl TryFrom<StatusResponse> for Status {
    type Error = Error;

    fn try_from(response: StatusResponse) -> Result<Self> {
        let unsigned = |field, value| u64::try_from(value).or(Err(Error::Malformed(field)));
        let header = response.header.ok_or(Error::Malformed("header"))?;
        Ok(Self {
            id: MemberId(header.member_id),
            leader: (response.leader != 0).then_some(MemberId(response.leader)),
            learner: response.is_learner,
            // A status lists alarms only as text. Asking for them properly is a write to the log.
            has_alarm: response.errors.iter().any(|error| error.contains("alarm:")),
            revision: unsigned("revision", header.revision)?,
            size: unsigned("database size", response.db_size)?,
            used: unsigned("database size", response.db_size_in_use)?,
        })
    }
}

impl Etcd {
    pub async fn status(&self, member: Ipv4Addr) -> Result<Status> {
        self.call::<StatusResponse>(member, messages::STATUS, (), READ_TIMEOUT).await?.try_into()
    }

    /// etcd's own verdict, which it gives only over plain HTTP on the same port.
    pub(crate) async fn is_healthy(&self, member: Ipv4Addr) -> bool {
        let mut request = http::Request::new(Body::empty());
        // A full database is a reason to defragment, and no member's own fault.
        *request.uri_mut() = http::Uri::from_static("/health?exclude=NOSPACE");
        let exchange = |channel: Channel| async move {
            let response = channel.oneshot(request).await;
            response.map_err(|error| Error::Unreachable { member, source: error.into() })
        };
        let response = self.with_channel(member, READ_TIMEOUT, exchange).await;
        response.is_ok_and(|response| response.status().is_success())
    }

    pub(crate) async fn alarms(&self) -> Result<Vec<Alarm>> {
        let request = AlarmRequest { action: AlarmAction::Get.into(), ..AlarmRequest::default() };
        let response: AlarmResponse =
            self.call(LOCAL, messages::ALARM, request, READ_TIMEOUT).await?;
        let alarms = response.alarms.iter().map(|raised| match raised.alarm() {
            AlarmType::NoSpace => Alarm::NoSpace(MemberId(raised.member_id)),
            // An alarm of an unknown kind is left for a person, as corruption is.
            AlarmType::Corrupt | AlarmType::None => Alarm::Corrupt(MemberId(raised.member_id)),
        });
        Ok(alarms.collect())
    }

    /// One call compacts every member, and waits only for the one that is asked. So each is asked,
    /// and none is then defragmented before it has finished.
    pub(crate) async fn compact(&self, member_list: &MemberList, revision: u64) -> Result<()> {
        let revision = i64::try_from(revision).or(Err(Error::Malformed("revision")))?;
        let members = member_list.members.iter();
        for member in members.filter(|member| member.healthy && !member.learner) {
            let request = CompactionRequest { revision, physical: true };
            match self.call(member.address, messages::COMPACT, request, MAINTENANCE_TIMEOUT).await {
                Ok(()) => {}
                // This is etcd's answer for a revision that has been compacted already.
                Err(Error::Refused(status)) if status.code() == Code::OutOfRange => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(crate) async fn defragment(&self, member: Ipv4Addr) -> Result<()> {
        self.call(member, messages::DEFRAGMENT, (), MAINTENANCE_TIMEOUT).await
    }

    /// Ends the alarms about space, and no others.
    pub(crate) async fn disarm(&self) -> Result<()> {
        for alarm in self.alarms().await? {
            if let Alarm::NoSpace(member) = alarm {
                let request = AlarmRequest {
                    action: AlarmAction::Deactivate.into(),
                    member_id: member.0,
                    alarm: AlarmType::NoSpace.into(),
                };
                self.call::<()>(LOCAL, messages::ALARM, request, READ_TIMEOUT).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    /// These bytes follow `rpc.proto`, and not this crate's declarations of its messages.
    #[test]
    fn a_status_is_read_from_etcds_field_numbers() {
        let header = b"\x0a\x06\x08\x63\x10\x07\x18\x2a";
        let rest = b"\x18\x64\x20\x09\x42\x0dalarm:NOSPACE\x48\x32\x50\x01";
        let response = StatusResponse::decode(&[&header[..], rest].concat()[..]).unwrap();
        let expected = Status {
            id: MemberId(7),
            leader: Some(MemberId(9)),
            learner: true,
            has_alarm: true,
            revision: 42,
            size: 100,
            used: 50,
        };
        assert!(!expected.is_leader());
        assert_eq!(Status::try_from(response).unwrap(), expected);
    }

    #[test]
    fn a_missing_or_negative_number_is_an_error_and_never_zero() {
        let error = Status::try_from(StatusResponse::default()).unwrap_err();
        assert_eq!(error.to_string(), "etcd's answer has no valid header");
        let negative =
            StatusResponse { header: Some(Default::default()), db_size: -1, ..Default::default() };
        assert!(matches!(Status::try_from(negative), Err(Error::Malformed("database size"))));
    }
}
