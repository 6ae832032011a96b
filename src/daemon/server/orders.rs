//! `halt` and `resume`, done for a client whom the management cluster knows.

use tonic::{Request, Status};

use super::State;
use super::auth::identify;
use super::grpc::{refusal, selector};
use super::jobs::format;
use crate::api::v1;
use crate::kube::Permission;
use crate::model::halt::{Order, Reach};
use crate::model::rollout::Signature;
use crate::reconcile::{give_order, now};
use crate::report::{self, Format};

/// What the same order takes without a daemon.
const NEEDED: Permission = Permission { verb: "patch", resource: "fleets" };

impl State {
    pub(super) async fn order(
        &self,
        request: Request<v1::OrderRequest>,
        resume: bool,
    ) -> Result<v1::OrderResponse, Status> {
        if self.read_only {
            return Err(Status::failed_precondition("this daemon is read-only"));
        }
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer "));
        let token = token.ok_or_else(|| Status::unauthenticated("this needs a Kubernetes token, for the record"))?;
        let by = identify(&self.api, token.trim(), NEEDED, &self.namespace).await?;

        let request = request.into_inner();
        let format = format(&request.format, &[Format::Json])?;
        let wave = Some(request.wave).filter(|wave| !wave.is_empty());
        let reach = Reach::new(&request.clusters, &selector(&request.select)?, wave);
        if request.all != reach.is_everything() {
            return Err(Status::invalid_argument("give either `all`, or some of `clusters`, `select` and `wave`"));
        }
        let order = Order { resume, reach, signature: Signature::new(by, now(), &request.reason) };
        let receipt = give_order(&self.api, &self.namespace, order).await.map_err(refusal)?;
        let (output, exit_code) = (report::halts::receipt(&receipt, format), if receipt.is_obeyed { 0 } else { 2 });
        let report = v1::Report { output, remarks: String::new(), exit_code };
        Ok(v1::OrderResponse { clusters: receipt.clusters, report: Some(report) })
    }
}
