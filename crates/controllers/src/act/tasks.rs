//! Hands each task that touches no machine to the code that carries it out.

use std::sync::Arc;

use jiff::Timestamp;
use stockman_api::{BackupRef, Fault, OwnerTags, ScopeKey};
use stockman_planner::Task;

use super::{
    addons, addresses, agent_log,
    backups::{destinations, inputs, namespace_restore, new_cluster, restore, take, verify},
    core_addons, credentials, instances, issuers,
    limits::limited,
    managed_objects, metrics_api, programs, protection, remediation, signing, upgrade_survey,
    volumes,
};
use crate::{context::Context, external};

pub async fn perform(context: &Arc<Context>, scope: &ScopeKey, task: Task) -> Result<(), Fault> {
    context.settings.leadership.check()?;
    let named = |policy: &str| destinations::policy(context, policy);
    match task {
        Task::BackUp { policy, folder, namespace, fingerprint } => {
            let order = take::Order { policy: named(&policy)?, folder, namespace, before: None };
            take::scheduled(context, order, fingerprint).await
        }
        Task::ListBackups { policy } => {
            destinations::list(context, &named(&policy)?).await.map(drop)
        }
        Task::VerifyBackup { policy, backup } => {
            let _turn = context.backup_turns.take_turn().await;
            verify::verify(context, &BackupRef::new(&policy, &backup)).await.map(drop)
        }
        Task::ExpireBackups { policy, folder, backups } => {
            destinations::expire(context, &named(&policy)?, &folder, &backups).await
        }
        Task::EraseBackups { policy, folder, uid } => {
            destinations::erase(context, &named(&policy)?, folder, uid).await
        }
        Task::TakeOverServer { machine, cluster, site, provider_id } => {
            let owner = OwnerTags { store: context.identity.clone(), cluster, machine };
            instances::take_over(context, &site, &provider_id, &owner).await
        }
        Task::ListCredentials { policy, standing } => {
            limited(destinations::list_credentials(context, &named(&policy)?, standing)).await
        }
        Task::FetchPrograms(version) => programs::fetch(context, version).await,
        Task::MarkUnreadable { key, condition } => {
            limited(stockman_store::set_condition(&context.store, &key, condition)).await
        }
        other => match scope {
            ScopeKey::Namespace(namespace) => perform_in_cluster(context, namespace, other).await,
            ScopeKey::Global => Err(Fault::transient(format!("{} needs a cluster", other.step()))),
        },
    }
}

async fn perform_in_cluster(
    context: &Arc<Context>,
    namespace: &str,
    task: Task,
) -> Result<(), Fault> {
    match task {
        Task::Safeguard { uid, occasion, policies } => {
            take::safeguard(context, namespace, uid, occasion, &policies).await
        }
        Task::FindLatestBackup { policies } => {
            take::find_latest(context, namespace, &policies).await
        }
        Task::Inherit(asked) => new_cluster::inherit(context, namespace, &asked).await,
        Task::StageBackup(asked) => restore::stage(context, namespace, &asked).await,
        Task::RestoreVolumes(begun) => restore::put_volumes(context, namespace, &begun).await,
        Task::RestoreNamespace(begun) => {
            namespace_restore::perform(context, namespace, begun).await
        }
        Task::ProtectNamespace(wanted) => {
            limited(protection::set(context, namespace, wanted)).await
        }
        Task::RotateAuthorities { cluster, uid, from, generation } => {
            limited(credentials::rotate(context, namespace, &cluster, &uid, from, generation)).await
        }
        Task::AddKeys { uid, from } => {
            limited(credentials::add_keys(context, namespace, &uid, from)).await
        }
        Task::RewriteSecrets(rewrite) => {
            credentials::rewrite_secrets(context, namespace, rewrite).await
        }
        Task::PruneIssuers { source, issuers } => {
            limited(issuers::prune(context, namespace, source, &issuers)).await
        }
        Task::Keep { uid, source, wanted, unwanted } => {
            limited(managed_objects::reconcile(
                &context.cluster_client(namespace)?,
                wanted,
                unwanted,
            ))
            .await?;
            context.state.update_scope(namespace, |scope| {
                scope.kept.insert(uid, (source, Timestamp::now()))
            });
            Ok(())
        }
        Task::CreateCredentials { cluster, uid } => {
            limited(credentials::create(context, namespace, &cluster, &uid)).await
        }
        Task::DeleteCredentials { uid, with_volumes } => {
            if with_volumes {
                context.settings.providers.remove_all_volumes(namespace).await?;
            }
            limited(credentials::delete(context, namespace, &uid)).await?;
            inputs::forget(context, namespace, &uid).await
        }
        Task::ReadKubeconfig { uid, secret } => {
            limited(external::read(context, namespace, &uid, &secret)).await.map(drop)
        }
        Task::SurveyUpgrade(query) => upgrade_survey::record(context, namespace, query).await,
        Task::InstallAddons(addons) => {
            limited(core_addons::install(context, namespace, addons)).await
        }
        Task::SurveyAddon { name, namespace: release_namespace, wanted } => {
            let target = addons::Target {
                context,
                namespace,
                name: &name,
                release_namespace: &release_namespace,
            };
            target.survey(wanted.as_ref().map(|(addon, about)| (&**addon, *about))).await
        }
        Task::KeepAddon { addon, about, spare, take_over } => {
            let target = addons::Target {
                context,
                namespace,
                name: &addon.name,
                release_namespace: addon.namespace(),
            };
            target.reconcile(&addon, about, &spare, &take_over).await;
            Ok(())
        }
        Task::RemoveAddon { name, namespace: release_namespace, spare } => {
            let target = addons::Target {
                context,
                namespace,
                name: &name,
                release_namespace: &release_namespace,
            };
            target.remove(&spare).await;
            Ok(())
        }
        Task::DiscardAddonObject(object) => {
            let client = context.cluster_client(namespace)?;
            let deletion = stockman_helm::delete_object(&client, &object);
            limited(async { deletion.await.map_err(Fault::transient) }).await
        }
        Task::ReadAgentLog { machine, offset } => agent_log::read(context, &machine, offset).await,
        Task::ProvideVolume(claim) => limited(volumes::provide(context, namespace, &claim)).await,
        Task::DeleteVolume(name) => volumes::delete(context, namespace, &name).await,
        Task::PublishAddress { namespace: service_namespace, name, address } => {
            limited(addresses::publish(
                context.cluster_client(namespace)?,
                &service_namespace,
                &name,
                address,
            ))
            .await
        }
        Task::WarnService { namespace: service_namespace, name, uid, message } => {
            limited(addresses::warn(context, namespace, (service_namespace, name), uid, message))
                .await
        }
        Task::SignRequest(name) => limited(signing::sign(context, namespace, &name)).await,
        Task::SetMetricsApi { is_served } => {
            limited(metrics_api::set(context, namespace, is_served)).await
        }
        Task::AssignPodRanges => limited(addresses::assign_pod_ranges(context, namespace)).await,
        Task::Remediation { machine, template, wanted } => {
            limited(remediation::set(context, &machine, &template, wanted)).await
        }
        other => Err(Fault::transient(format!("{} is not something to provide", other.step()))),
    }
}
