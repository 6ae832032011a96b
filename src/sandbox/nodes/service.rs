//! What a simulated node answers. It refuses what Talos refuses, and is as unforgiving of protobuf's defaults.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use tonic::{Request, Response, Status, Streaming};

use super::rack::{Image, Rack};
use super::server::{Line, decoded};
use crate::machineconfig::Config;
use crate::model::{Minor, digest};
use crate::talos::machine::apply_request::Mode;
use crate::talos::machine::{self as api, Data, Empty, Reply};
use crate::talos::pki::Pair;
use crate::talos::storage::Checksum;

pub type Answer<T> = Result<Response<T>, Status>;
pub type Flow<T> = BoxStream<'static, Result<T, Status>>;

pub fn flow<T: Send + 'static>(items: Vec<T>) -> Answer<Flow<T>> {
    Ok(Response::new(futures::stream::iter(items).map(Ok).boxed()))
}

fn data(bytes: Vec<u8>) -> Data {
    Data { metadata: None, bytes }
}

fn member_id(address: &str) -> u64 {
    u64::from_str_radix(&digest(&address, 15), 16).unwrap_or_default()
}

pub fn hostname(address: &str) -> String {
    format!("sim-{}", address.replace('.', "-"))
}

impl Line {
    pub fn any(&self) -> Result<parking_lot::MutexGuard<'_, Rack>, Status> {
        let rack = super::lock(&self.rack);
        let is_there = rack.nodes.get(&self.address).is_some_and(|node| node.is_up() && node.boot_id == self.boot_id);
        if is_there { Ok(rack) } else { Err(Status::unavailable("the simulated node is down")) }
    }

    fn configured(&self) -> Result<parking_lot::MutexGuard<'_, Rack>, Status> {
        Some(self.any()?)
            .filter(|rack| rack.nodes[&self.address].config.is_some())
            .ok_or(Status::unimplemented("API is not implemented in maintenance mode"))
    }

    fn member(&self) -> Result<parking_lot::MutexGuard<'_, Rack>, Status> {
        match self.configured()? {
            rack if !rack.nodes[&self.address].is_control_plane() => {
                Err(Status::unimplemented("only control planes have this"))
            }
            rack if !rack.is_healthy_member(&self.address) => Err(Status::unavailable("etcd is not healthy")),
            rack => Ok(rack),
        }
    }

    /// With the fault `reply`, the call fails inside a successful reply.
    fn perform(
        &self,
        mut rack: parking_lot::MutexGuard<'_, Rack>,
        what: &str,
        action: impl FnOnce(&mut Rack, &str),
    ) -> Answer<Reply> {
        let fails = rack.nodes[&self.address].has_fault("reply");
        if !fails {
            rack.perform(&self.address, what, |rack| action(rack, &self.address));
        }
        let metadata =
            api::Metadata { error: if fails { "simulated failure".into() } else { String::new() }, status: None };
        Ok(Response::new(Reply { messages: vec![api::Answer { metadata: Some(metadata) }] }))
    }

    fn leave(rack: &mut Rack, address: &str) {
        let cluster = rack.nodes[address].cluster().to_owned();
        rack.etcd.entry(cluster).or_default().remove(address);
        rack.node(address).has_etcd_data = false;
        rack.node(address).has_left = true;
    }

    fn with_lifecycle_api(&self) -> Result<parking_lot::MutexGuard<'_, Rack>, Status> {
        Some(self.configured()?)
            .filter(|rack| rack.nodes[&self.address].minor() >= Minor::v1(13))
            .ok_or(Status::unimplemented("unknown service"))
    }
}

#[tonic::async_trait]
impl api::machine_service_server::MachineService for Line {
    type ReadStream = Flow<Data>;
    type KubeconfigStream = Flow<Data>;
    type EtcdSnapshotStream = Flow<Data>;

    async fn version(&self, _: Request<Empty>) -> Answer<api::VersionReply> {
        let tag = self.configured()?.nodes[&self.address]
            .image
            .as_ref()
            .map(|image| image.version.to_string())
            .unwrap_or_default();
        let answer = api::version_reply::Answer { metadata: None, version: Some(api::version_reply::Build { tag }) };
        Ok(Response::new(api::VersionReply { messages: vec![answer] }))
    }

    async fn apply_configuration(&self, request: Request<api::ApplyRequest>) -> Answer<Reply> {
        let (rack, mode, text) =
            (self.any()?, request.get_ref().mode(), String::from_utf8_lossy(&request.get_ref().data).into_owned());
        let (node, new) = (&rack.nodes[&self.address], Config::parse(&text).map_err(Status::invalid_argument)?);
        let needs_reboot =
            node.config.as_deref().and_then(|old| Config::parse(old).ok()).is_none_or(|old| old.needs_reboot(&new));
        let (main, unattended) = (new.document(""), new.document("UnattendedInstallConfig"));
        let installer = main["machine"]["install"]["image"]
            .as_str()
            .or(unattended["installer"]["image"].as_str())
            .and_then(Image::parse);
        // Talos's refusals quote the config.
        if node.has_fault("config")
            || (mode == Mode::NoReboot && needs_reboot)
            || (node.config.is_none() && (mode == Mode::Staged || installer.is_none()))
        {
            return Err(Status::invalid_argument(format!(
                "this config cannot be applied so: {}",
                text.replace('\n', " ")
            )));
        }
        self.perform(rack, &format!("apply {mode:?}"), |rack, address| {
            let authority =
                Pair { crt: decoded(&main["machine"]["ca"]["crt"]), key: decoded(&main["machine"]["ca"]["key"]) };
            if !authority.key.is_empty() {
                rack.authorities.insert(authority.crt.clone(), authority);
            }
            let node = rack.node(address);
            if node.config.is_none() {
                node.image = installer;
                node.previous = None;
            }
            node.staged = (mode == Mode::Staged).then(|| text.clone());
            if mode != Mode::Staged {
                node.configure(Some(text));
            }
            if mode == Mode::Reboot || (mode == Mode::Auto && needs_reboot) {
                rack.reboot(address);
            }
        })
    }

    async fn bootstrap(&self, request: Request<api::BootstrapRequest>) -> Answer<Reply> {
        let (rack, recovers) = (self.configured()?, request.get_ref().recover_etcd);
        match &rack.nodes[&self.address] {
            node if !node.is_control_plane() || (recovers && !node.uploaded && !node.has_etcd_data) => {
                Err(Status::failed_precondition("it cannot bootstrap"))
            }
            node if node.has_etcd_data => Err(Status::already_exists("etcd data directory is not empty")),
            _ => self.perform(rack, if recovers { "recover" } else { "bootstrap" }, |rack, address| {
                rack.node(address).has_etcd_data = true;
                rack.node(address).uploaded = false;
                rack.etcd.insert(rack.nodes[address].cluster().into(), [address.to_owned()].into());
            }),
        }
    }

    async fn reboot(&self, _: Request<Empty>) -> Answer<Reply> {
        self.perform(self.configured()?, "reboot", Rack::reboot)
    }

    async fn upgrade(&self, request: Request<api::UpgradeRequest>) -> Answer<Reply> {
        let (rack, image) = (
            self.configured()?,
            Image::parse(&request.get_ref().image).ok_or(Status::invalid_argument("no such image"))?,
        );
        let members = rack.members(&self.address);
        if members.contains(&self.address)
            && !request.get_ref().preserve
            && (members.len() == 2 || members.iter().any(|member| !rack.is_healthy_member(member)))
        {
            return Err(Status::unknown("etcd is not fit for an upgrade"));
        }
        self.perform(rack, &format!("upgrade {}", image.version), |rack, address| {
            rack.node(address).next_image = Some(image);
            rack.reboot(address);
        })
    }

    async fn rollback(&self, _: Request<Empty>) -> Answer<Reply> {
        let rack = self.configured()?;
        let previous =
            rack.nodes[&self.address].previous.clone().ok_or(Status::invalid_argument("it has no previous image"))?;
        self.perform(rack, "rollback", |rack, address| {
            rack.node(address).next_image = Some(previous);
            rack.reboot(address);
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
        self.perform(self.configured()?, &what, |rack, address| {
            if request.graceful {
                Self::leave(rack, address);
            }
            let node = rack.node(address);
            node.has_etcd_data = false;
            node.has_left = false;
            if labels.is_empty() || labels.contains(&"STATE") {
                node.configure(None);
            }
            rack.reboot(address);
        })
    }

    async fn service_list(&self, _: Request<Empty>) -> Answer<api::ServicesReply> {
        let rack = self.configured()?;
        let node = &rack.nodes[&self.address];
        let service = |id: &str, is_running: bool, healthy: bool| api::services_reply::Service {
            id: id.into(),
            state: if is_running { "Running" } else { "Preparing" }.into(),
            events: Some(Empty {}),
            health: Some(api::services_reply::Health { healthy }),
        };
        let mut services = vec![service("apid", true, true), service("kubelet", true, !node.has_fault("kubelet"))];
        if node.is_control_plane() {
            services.push(service("etcd", node.has_etcd_data, rack.is_healthy_member(&self.address)));
        }
        Ok(Response::new(api::ServicesReply {
            messages: vec![api::services_reply::Answer { metadata: None, services }],
        }))
    }

    async fn image_pull(&self, _: Request<api::ImagePullRequest>) -> Answer<Reply> {
        self.perform(self.configured()?, "pull", |_, _| {})
    }

    async fn read(&self, request: Request<api::ReadRequest>) -> Answer<Flow<Data>> {
        drop(self.configured()?);
        if request.get_ref().path.ends_with("/boot_id") {
            flow(vec![data(format!("{}\n", self.boot_id).into())])
        } else {
            Err(Status::not_found("no such file"))
        }
    }

    async fn kubeconfig(&self, _: Request<Empty>) -> Answer<Flow<Data>> {
        let (text, mut header) = (self.configured()?.kubeconfig.clone(), tar::Header::new_gnu());
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        archive.append_data(&mut header, "kubeconfig", &text[..])?;
        flow(vec![data(archive.into_inner()?.finish()?)])
    }

    async fn etcd_member_list(&self, _: Request<Empty>) -> Answer<api::MembersReply> {
        let member = |address: String| api::members_reply::Member {
            id: member_id(&address),
            hostname: hostname(&address),
            peer_urls: vec![format!("https://{address}:2380")],
            is_learner: false,
        };
        let members = self.member()?.members(&self.address).into_iter().map(member).collect();
        Ok(Response::new(api::MembersReply { messages: vec![api::members_reply::Answer { metadata: None, members }] }))
    }

    async fn etcd_defragment(&self, _: Request<Empty>) -> Answer<Reply> {
        self.perform(self.member()?, "defragment", |_, _| {})
    }

    async fn etcd_forfeit_leadership(&self, _: Request<Empty>) -> Answer<Reply> {
        let rack = Some(self.member()?)
            .filter(|rack| rack.members(&self.address).len() > 1)
            .ok_or(Status::unknown("it is the only member"))?;
        self.perform(rack, "forfeit", |_, _| {})
    }

    async fn etcd_leave_cluster(&self, _: Request<Empty>) -> Answer<Reply> {
        self.perform(self.member()?, "leave", Self::leave)
    }

    async fn etcd_remove_member_by_id(&self, request: Request<api::RemoveMemberRequest>) -> Answer<Reply> {
        let rack = self.member()?;
        let member = rack
            .members(&self.address)
            .into_iter()
            .find(|member| member_id(member) == request.get_ref().member_id)
            .ok_or(Status::not_found("no such member"))?;
        self.perform(rack, &format!("remove {member}"), |rack, _| Self::leave(rack, &member))
    }

    async fn etcd_snapshot(&self, _: Request<Empty>) -> Answer<Flow<Data>> {
        let rack = self.member()?;
        let node = &rack.nodes[&self.address];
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
        self.perform(self.configured()?, "upload", |rack, address| rack.node(address).uploaded = is_whole)
    }
}

#[tonic::async_trait]
impl api::image_service_server::ImageService for Line {
    type PullStream = Flow<api::PullEvent>;

    async fn pull(&self, request: Request<api::PullRequest>) -> Answer<Self::PullStream> {
        drop(self.with_lifecycle_api()?);
        flow(vec![api::PullEvent::default(), api::PullEvent { name: request.into_inner().image_ref }])
    }
}

#[tonic::async_trait]
impl api::lifecycle_service_server::LifecycleService for Line {
    type UpgradeStream = Flow<api::InstallEvent>;

    /// Nothing checks etcd here, and a failed installer still ends the call well.
    async fn upgrade(&self, request: Request<api::InstallRequest>) -> Answer<Self::UpgradeStream> {
        let mut rack = self.with_lifecycle_api()?;
        let (node, source) = (rack.node(&self.address), request.into_inner().source.unwrap_or_default());
        node.next_image = if node.has_fault("installer") { None } else { Image::parse(&source.image_name) };
        node.log.extend(node.next_image.as_ref().map(|image| format!("install {}", image.version)));
        let event = |exit_code| api::InstallEvent { progress: Some(api::install_event::Progress { exit_code }) };
        flow(vec![event(None), event(Some(node.next_image.is_none().into()))])
    }
}
