//! What a simulated node answers. It refuses what Talos refuses, and is as unforgiving of protobuf's defaults.

use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use tonic::{Request, Response, Status, Streaming};

use super::config::Loaded;
use super::judge::{Verdict, judge};
use super::machine::{Image, Machine, VOLUMES};
use super::rack::{Member, Rack};
use super::server::Line;
use crate::model::Minor;
use crate::talos::machine::apply_request::Mode;
use crate::talos::machine::{self as api, Data, Empty, Reply};
use crate::talos::storage::Checksum;

pub type Answer<T> = Result<Response<T>, Status>;
pub type Flow<T> = BoxStream<'static, Result<T, Status>>;

pub fn flow<T: Send + 'static>(items: Vec<T>) -> Answer<Flow<T>> {
    Ok(Response::new(futures::stream::iter(items).map(Ok).boxed()))
}

fn data(bytes: Vec<u8>) -> Data {
    Data { metadata: None, bytes }
}

type Locked<'a> = parking_lot::MutexGuard<'a, Rack>;

const USUAL_TRIAL: Duration = Duration::from_secs(60);

fn not_found(image: &str) -> Status {
    Status::unknown(format!("failed to pull image {image:?}: not found"))
}

fn leave(rack: &mut Rack, name: &str) {
    let id = rack.node(name).member.take();
    rack.etcd_of(name).members.retain(|member| Some(member.id) != id);
    rack.node(name).has_left = true;
}

/// Why Talos would not take a config that is valid in itself. It ends in a diff, as Talos's does.
fn check_mode(node: &Machine, mode: Mode, new: &Loaded) -> Result<(), Status> {
    let is_live = |old: &Loaded| node.minor() >= Minor::v1(14) || old.can_go_live_to(new);
    match (&node.config, mode) {
        (None, Mode::NoReboot | Mode::Staged) => {
            Err(Status::unimplemented("this mode is not supported in maintenance mode"))
        }
        (Some(old), Mode::NoReboot | Mode::Try) if !is_live(old) => Err(Status::invalid_argument(format!(
            "this config change can't be applied in immediate mode\ndiff:\n{}",
            new.text
        ))),
        _ => Ok(()),
    }
}

fn take_config(rack: &mut Rack, name: &str, request: &api::ApplyRequest, config: Loaded) {
    let (authority, image, mode) = (config.authority(), rack.pull(name, config.installer()), request.mode());
    if !authority.key.is_empty() {
        rack.authorities.insert(authority.crt.clone(), authority);
    }
    let node = rack.node(name);
    let Some(old) = node.config.clone() else { return node.take_first_config(config, image) };
    if mode == Mode::Try {
        let time =
            request.try_mode_timeout.map_or(USUAL_TRIAL, |time| Duration::from_secs(time.seconds.unsigned_abs()));
        node.trial = Some((Instant::now() + time, Some(old)));
        return node.put_in_force(Some(config));
    }
    node.saved = Some(config.clone());
    if mode == Mode::Reboot || (mode == Mode::Auto && !old.can_go_live_to(&config)) {
        node.reboot();
    } else if mode != Mode::Staged {
        node.put_in_force(Some(config));
    }
}

impl Line {
    pub fn any(&self) -> Result<Locked<'_>, Status> {
        let rack = super::lock(&self.rack);
        let is_there = rack
            .nodes
            .get(&self.name)
            .is_some_and(|node| node.answers_at(&self.address) && node.boot_id == self.boot_id);
        if is_there { Ok(rack) } else { Err(Status::unavailable("the simulated node is down")) }
    }

    fn configured(&self) -> Result<Locked<'_>, Status> {
        Some(self.any()?)
            .filter(|rack| rack.nodes[&self.name].config.is_some())
            .ok_or(Status::unimplemented("API is not implemented in maintenance mode"))
    }

    fn member(&self) -> Result<Locked<'_>, Status> {
        match self.configured()? {
            rack if !rack.nodes[&self.name].is_control_plane() => {
                Err(Status::unimplemented("only control planes have this"))
            }
            rack if !rack.is_healthy_member(&rack.nodes[&self.name]) => Err(Status::unavailable("etcd is not healthy")),
            rack => Ok(rack),
        }
    }

    /// With the fault `reply`, the call fails inside a successful reply. With `lost`, every other reply never arrives.
    fn perform(&self, mut rack: Locked<'_>, what: &str, action: impl FnOnce(&mut Rack, &str)) -> Answer<Reply> {
        let node = &rack.nodes[&self.name];
        let (fails, is_lost) = (node.has_fault("reply"), node.has_fault("lost") && node.log.len().is_multiple_of(2));
        if !fails {
            rack.perform(&self.name, what, |rack| action(rack, &self.name));
        }
        if is_lost {
            return Err(Status::unavailable("the simulated reply was lost"));
        }
        let metadata =
            api::Metadata { error: if fails { "simulated failure".into() } else { String::new() }, status: None };
        Ok(Response::new(Reply { messages: vec![api::Answer { metadata: Some(metadata) }] }))
    }

    fn with_lifecycle_api(&self) -> Result<Locked<'_>, Status> {
        Some(self.configured()?)
            .filter(|rack| rack.nodes[&self.name].minor() >= Minor::v1(13))
            .ok_or(Status::unimplemented("unknown service"))
    }

    /// Gives the warnings about a config that Talos accepts.
    async fn validate(&self, text: &str, request: &api::ApplyRequest) -> Result<Vec<String>, Status> {
        let (minor, is_new, refuses) = {
            let mut rack = self.any()?;
            let node = rack.node(&self.name);
            // Any other request ends a trial, even a dry run.
            if request.mode() != Mode::Try {
                node.trial = None;
            }
            (node.minor(), node.config.is_none(), node.has_fault("config"))
        };
        let verdict = match refuses {
            true => Verdict::Invalid(format!("1 error occurred:\n\t* the simulated fault refuses {text:?}\n\n")),
            false => judge(text, minor).await,
        };
        match verdict {
            // Only maintenance mode has warnings for a dry run.
            Verdict::Accepted { warnings } => Ok(if request.dry_run && !is_new { Vec::new() } else { warnings }),
            Verdict::NotDecoded(why) if is_new && minor < Minor::v1(13) => {
                Err(Status::unknown(format!("failed to parse config: {why}")))
            }
            Verdict::NotDecoded(why) | Verdict::Invalid(why) => Err(Status::invalid_argument(why)),
        }
    }
}

#[tonic::async_trait]
impl api::machine_service_server::MachineService for Line {
    type ReadStream = Flow<Data>;
    type KubeconfigStream = Flow<Data>;
    type EtcdSnapshotStream = Flow<Data>;

    async fn version(&self, _: Request<Empty>) -> Answer<api::VersionReply> {
        let tag = self.configured()?.nodes[&self.name].version();
        let answer = api::version_reply::Answer { metadata: None, version: Some(api::version_reply::Build { tag }) };
        Ok(Response::new(api::VersionReply { messages: vec![answer] }))
    }

    async fn apply_configuration(&self, request: Request<api::ApplyRequest>) -> Answer<api::ApplyReply> {
        let request = request.into_inner();
        let text = String::from_utf8_lossy(&request.data);
        let warnings = self.validate(&text, &request).await?;
        let (rack, config) = (self.any()?, Loaded::parse(&text).ok_or(Status::invalid_argument("decode error"))?);
        check_mode(&rack.nodes[&self.name], request.mode(), &config)?;
        let mut metadata = None;
        if !request.dry_run {
            let what = format!("apply {:?}", request.mode());
            let reply = self.perform(rack, &what, |rack, name| take_config(rack, name, &request, config))?;
            metadata = reply.into_inner().messages.pop().and_then(|answer| answer.metadata);
        }
        Ok(Response::new(api::ApplyReply { messages: vec![api::apply_reply::Answer { metadata, warnings }] }))
    }

    /// With the fault `forget`, the node reboots before etcd has data, the first time.
    async fn bootstrap(&self, request: Request<api::BootstrapRequest>) -> Answer<Reply> {
        let (rack, recovers) = (self.configured()?, request.get_ref().recover_etcd);
        match &rack.nodes[&self.name] {
            node if node.member.is_some() => Err(Status::already_exists("etcd data directory is not empty")),
            node if !node.is_control_plane() || !node.runs_services() || (recovers && !node.uploaded) => {
                Err(Status::failed_precondition("it cannot bootstrap"))
            }
            _ => self.perform(rack, if recovers { "recover" } else { "bootstrap" }, |rack, name| {
                let (due, node) = (Instant::now() + rack.pace, rack.node(name));
                node.bootstrap = Some(due);
                if node.has_fault("forget") && !node.log.iter().any(|entry| entry == "bootstrap") {
                    node.reboot();
                }
            }),
        }
    }

    async fn reboot(&self, _: Request<Empty>) -> Answer<Reply> {
        self.perform(self.configured()?, "reboot", |rack, name| rack.node(name).reboot())
    }

    async fn upgrade(&self, request: Request<api::UpgradeRequest>) -> Answer<Reply> {
        let (rack, request) = (self.configured()?, request.into_inner());
        let (node, image) =
            (&rack.nodes[&self.name], rack.pull(&self.name, &request.image).ok_or(not_found(&request.image))?);
        let members = rack.members(node);
        if node.is_control_plane()
            && !request.preserve
            && (members.len() == 2 || members.iter().any(|member| !rack.runs(member)))
        {
            return Err(Status::unknown("etcd is not fit for an upgrade"));
        }
        self.perform(rack, &format!("upgrade {}", image.version), |rack, name| {
            rack.node(name).next_image = Some(image);
            rack.node(name).reboot();
        })
    }

    async fn rollback(&self, _: Request<Empty>) -> Answer<Reply> {
        let rack = self.configured()?;
        let previous =
            rack.nodes[&self.name].previous.clone().ok_or(Status::invalid_argument("it has no previous image"))?;
        self.perform(rack, "rollback", |rack, name| {
            rack.node(name).next_image = Some(previous);
            rack.node(name).reboot();
        })
    }

    async fn reset(&self, request: Request<api::ResetRequest>) -> Answer<Reply> {
        let request = request.into_inner();
        let labels: Vec<&str> = request
            .partitions
            .iter()
            .filter(|partition| partition.wipe)
            .map(|partition| partition.label.as_str())
            .collect();
        let what = if labels.is_empty() || !request.reboot {
            "DISK ERASED".into()
        } else {
            format!("reset {}", labels.join(" "))
        };
        self.perform(self.configured()?, &what, |rack, name| {
            if request.graceful {
                leave(rack, name);
            }
            rack.node(name).uploaded = false;
            rack.node(name).wipe(if labels.is_empty() { &VOLUMES } else { &labels });
        })
    }

    async fn service_list(&self, _: Request<Empty>) -> Answer<api::ServicesReply> {
        let rack = self.configured()?;
        let node = &rack.nodes[&self.name];
        let service = |id: &str, is_running: bool, healthy: bool, seconds: i64| api::services_reply::Service {
            id: id.into(),
            state: if is_running { "Running" } else { "Preparing" }.into(),
            events: Some(Empty {}),
            health: Some(api::services_reply::Health { healthy, last_change: Some(api::Time { seconds, nanos: 0 }) }),
        };
        let mut services = vec![
            service("apid", true, true, 0),
            service("kubelet", true, node.is_healthy("kubelet"), node.kubelet_starts),
        ];
        if node.is_control_plane() {
            services.push(service("etcd", node.member.is_some(), rack.is_healthy_member(node), 0));
        }
        Ok(Response::new(api::ServicesReply {
            messages: vec![api::services_reply::Answer { metadata: None, services }],
        }))
    }

    async fn image_pull(&self, request: Request<api::ImagePullRequest>) -> Answer<Reply> {
        let (rack, image) = (self.configured()?, &request.get_ref().reference);
        if image.contains("installer") && rack.pull(&self.name, image).is_none() {
            return Err(not_found(image));
        }
        self.perform(rack, "pull", |_, _| {})
    }

    async fn read(&self, request: Request<api::ReadRequest>) -> Answer<Flow<Data>> {
        drop(self.configured()?);
        if request.get_ref().path.ends_with("/boot_id") {
            flow(vec![data(format!("{}\n", self.boot_id).into())])
        } else {
            Err(Status::not_found("no such file"))
        }
    }

    /// It names the cluster's endpoint. The sandbox stands in for one that is served, and a closed port for any other.
    async fn kubeconfig(&self, _: Request<Empty>) -> Answer<Flow<Data>> {
        let (rack, mut header) = (self.configured()?, tar::Header::new_gnu());
        let mut file = crate::yaml::parse_credentials(&rack.kubeconfig).unwrap_or_default();
        let node = &rack.nodes[&self.name];
        let other = if rack.serves_endpoint(node) { node.setting("apiServer") } else { "https://127.0.0.1:1" };
        if !other.is_empty() {
            file["clusters"][0]["cluster"]["server"] = other.into();
        }
        let text = crate::yaml::to_string(&file).into_bytes();
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        archive.append_data(&mut header, "kubeconfig", &text[..])?;
        flow(vec![data(archive.into_inner()?.finish()?)])
    }

    async fn etcd_member_list(&self, _: Request<Empty>) -> Answer<api::MembersReply> {
        let member = |Member { id, hostname, peer_url }| api::members_reply::Member {
            id,
            hostname,
            peer_urls: vec![peer_url],
            is_learner: false,
        };
        let rack = self.member()?;
        let members = rack.members(&rack.nodes[&self.name]).iter().cloned().map(member).collect();
        Ok(Response::new(api::MembersReply { messages: vec![api::members_reply::Answer { metadata: None, members }] }))
    }

    async fn etcd_status(&self, _: Request<Empty>) -> Answer<api::EtcdStatusReply> {
        let member_status =
            self.member()?.nodes[&self.name].member.map(|member_id| api::etcd_status_reply::Member { member_id });
        Ok(Response::new(api::EtcdStatusReply {
            messages: vec![api::etcd_status_reply::Answer { metadata: None, member_status }],
        }))
    }

    /// A node's `alarm` holds for its whole cluster, until it is disarmed.
    async fn etcd_alarm_list(&self, _: Request<Empty>) -> Answer<api::AlarmsReply> {
        let mut rack = self.member()?;
        let (is_disarmed, cluster) = (rack.etcd_of(&self.name).is_disarmed, rack.nodes[&self.name].cluster());
        let alarm = |node: &Machine| {
            let kind = api::alarms_reply::Kind::from_str_name(node.setting("alarm"))?;
            Some(api::alarms_reply::Alarm { member_id: node.member?, alarm: kind.into() })
        };
        let member_alarms =
            rack.nodes.values().filter(|node| node.cluster() == cluster && !is_disarmed).filter_map(alarm).collect();
        Ok(Response::new(api::AlarmsReply {
            messages: vec![api::alarms_reply::Answer { metadata: None, member_alarms }],
        }))
    }

    async fn etcd_alarm_disarm(&self, _: Request<Empty>) -> Answer<Reply> {
        self.perform(self.member()?, "disarm", |rack, name| rack.etcd_of(name).is_disarmed = true)
    }

    async fn etcd_defragment(&self, _: Request<Empty>) -> Answer<Reply> {
        self.perform(self.member()?, "defragment", |_, _| {})
    }

    async fn etcd_forfeit_leadership(&self, _: Request<Empty>) -> Answer<Reply> {
        let has_others = |rack: &Locked<'_>| rack.members(&rack.nodes[&self.name]).len() > 1;
        self.perform(
            Some(self.member()?).filter(has_others).ok_or(Status::unknown("it is the only member"))?,
            "forfeit",
            |_, _| {},
        )
    }

    async fn etcd_leave_cluster(&self, _: Request<Empty>) -> Answer<Reply> {
        self.perform(self.member()?, "leave", leave)
    }

    async fn etcd_remove_member_by_id(&self, request: Request<api::RemoveMemberRequest>) -> Answer<Reply> {
        let (rack, id) = (self.member()?, request.get_ref().member_id);
        let member = rack.members(&rack.nodes[&self.name]).iter().find(|member| member.id == id);
        let what = format!("remove {}", member.ok_or(Status::not_found("no such member"))?.hostname);
        self.perform(rack, &what, |rack, name| rack.etcd_of(name).members.retain(|member| member.id != id))
    }

    async fn etcd_snapshot(&self, _: Request<Empty>) -> Answer<Flow<Data>> {
        let rack = self.member()?;
        let node = &rack.nodes[&self.name];
        let (chunks, is_damaged) =
            (node.setting("snapshotKiB").parse().unwrap_or(256usize).div_ceil(64), node.has_fault("snapshot"));
        let content = (0..=chunks).scan(Sha256::new(), move |hash, index| {
            let chunk = if index < chunks {
                vec![index as u8; 64 << 10]
            } else {
                hash.clone().chain_update(&[0][..usize::from(is_damaged)]).finalize().to_vec()
            };
            hash.update(&chunk);
            Some(Ok(data(chunk)))
        });
        Ok(Response::new(futures::stream::iter(content).boxed()))
    }

    async fn etcd_recover(&self, request: Request<Streaming<Data>>) -> Answer<Reply> {
        let mut checksum = Checksum::default();
        request.into_inner().map_ok(|data| checksum.update(&data.bytes)).try_collect::<()>().await?;
        // Talos takes any file, and finds out later.
        let is_whole = checksum.verify().is_ok();
        self.perform(self.configured()?, "upload", |rack, name| rack.node(name).uploaded = is_whole)
    }
}

#[tonic::async_trait]
impl api::image_service_server::ImageService for Line {
    type PullStream = Flow<api::PullEvent>;

    async fn pull(&self, request: Request<api::PullRequest>) -> Answer<Self::PullStream> {
        let image = &request.get_ref().image_ref;
        self.with_lifecycle_api()?.pull(&self.name, image).ok_or(not_found(image))?;
        flow(vec![api::PullEvent::default(), api::PullEvent { name: request.into_inner().image_ref }])
    }
}

#[tonic::async_trait]
impl api::lifecycle_service_server::LifecycleService for Line {
    type UpgradeStream = Flow<api::InstallEvent>;

    /// Nothing checks etcd here, and a failed installer still ends the call well.
    async fn upgrade(&self, request: Request<api::InstallRequest>) -> Answer<Self::UpgradeStream> {
        let mut rack = self.with_lifecycle_api()?;
        let (node, source) = (rack.node(&self.name), request.into_inner().source.unwrap_or_default());
        node.next_image = if node.has_fault("installer") { None } else { Image::parse(&source.image_name) };
        node.log.extend(node.next_image.as_ref().map(|image| format!("install {}", image.version)));
        let event = |exit_code| api::InstallEvent { progress: Some(api::install_event::Progress { exit_code }) };
        flow(vec![event(None), event(Some(node.next_image.is_none().into()))])
    }
}
