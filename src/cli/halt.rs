//! `varve halt` and `varve resume`.

use anyhow::{Result, ensure};
use clap::Args;

use super::approve::signature;
use super::remote::{ServerArgs, format_name, relay};
use super::shared::{Format, Shared};
use super::{Answer, present};
use crate::api::{describe, v1};
use crate::model::halt::{Order, Reach};
use crate::reconcile::give_order;
use crate::report;

#[derive(Args)]
pub struct OrderArgs {
    /// These clusters; or use --select, --wave or --all
    #[arg(value_name = "CLUSTER")]
    clusters: Vec<String>,
    /// The clusters of this wave
    #[arg(long, value_name = "NAME")]
    wave: Option<String>,
    /// Every cluster of this management cluster
    #[arg(long, conflicts_with_all = ["clusters", "wave"])]
    all: bool,
    /// For the record; a halt needs one
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    server: ServerArgs,
}

pub async fn order(shared: &Shared, args: OrderArgs, resume: bool) -> Result<Answer> {
    let format = shared.format(&[Format::Json])?;
    let reach = Reach::new(&args.clusters, &shared.selector()?, args.wave.clone());
    ensure!(args.all || !reach.is_everything(), "name clusters, or use --select, --wave or --all");
    ensure!(!args.all || reach.is_everything(), "--all means every cluster, so leave out --select and VARVE_SELECT");
    if let Some(endpoint) = args.server.endpoint() {
        let request = v1::OrderRequest {
            clusters: args.clusters,
            select: shared.select.clone(),
            wave: args.wave.unwrap_or_default(),
            all: args.all,
            reason: args.reason.unwrap_or_default(),
            format: format_name(format),
        };
        let mut client = endpoint.connect().await?;
        let answer = if resume { client.resume(request).await } else { client.halt(request).await };
        return relay(answer.map_err(describe)?.into_inner().report, format);
    }
    let api = shared.api().await?;
    let order = Order { resume, reach, signature: signature(&api, args.reason.as_deref()).await? };
    let receipt = give_order(&api, &shared.system_namespace, order).await?;
    present(format, &report::halts::receipt(&receipt, format))?;
    Ok(if receipt.is_obeyed { Answer::Fine } else { Answer::Incomplete })
}
