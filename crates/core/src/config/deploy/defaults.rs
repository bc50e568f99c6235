//! What the rest of the config may leave out when `[deploy]` is there.

use std::collections::BTreeMap;

use super::syntax::is_made_of;
use super::{Deploy, Role};
use crate::config::file::{BatchTable, Controller, Keyword};
use crate::config::mistake::Mistake;
use crate::config::values::{Text, Url, Word};
use crate::model::{Auth, AzureCloud};

impl Deploy {
    pub(in crate::config) fn fill_controllers(
        &self,
        cluster: &str,
        given: &mut Vec<Controller>,
    ) -> Result<(), Mistake> {
        let hosts = self.hosts(cluster, Role::Controller);
        let ours: Vec<_> = hosts.iter().map(|host| format!("{}({})", host.name, host.address)).collect();
        if !given.is_empty() && !given.iter().map(|controller| &controller.0).eq(&ours) {
            let message = format!("[deploy] makes the controllers {}; remove this key", ours.join(", "));
            return Err(Mistake::at(&["slurm", "controllers"], message));
        }
        *given = ours.into_iter().map(Controller).collect();
        Ok(())
    }

    /// A cluster is mostly made from a workstation, so an account that is left out signs in with `az`.
    pub(in crate::config) fn fill_accounts(
        &self,
        cluster: &str,
        tables: &mut BTreeMap<String, BatchTable>,
    ) -> Result<(), Mistake> {
        if tables.is_empty() {
            tables.insert(
                "main".into(),
                BatchTable { auth: Some(Keyword(Auth::AzureCli)), ..BatchTable::default() },
            );
        }
        tables.iter_mut().try_for_each(|(name, table)| {
            self.fill_account(cluster, table)
                .map_err(|(key, message)| Mistake::at(&["batch", name, key], message))
        })
    }

    fn fill_account(
        &self,
        cluster: &str,
        table: &mut BatchTable,
    ) -> Result<(), (&'static str, &'static str)> {
        let id_part = |index| Some(table.resource_id.as_ref()?.0.split('/').nth(index)?.to_ascii_lowercase());
        if self
            .subscription
            .as_ref()
            .zip(id_part(2))
            .is_some_and(|(ours, its)| !ours.eq_ignore_ascii_case(&its))
        {
            return Err((
                "resource_id",
                "Batch must share the network's subscription; use the one in [deploy]",
            ));
        }
        if id_part(4).is_some_and(|group| !is_made_of(&group, "_-.()")) {
            return Err(("resource_id", "its resource group may have only letters, digits and _-.()"));
        }
        let first_label = table.endpoint.as_ref().and_then(|url| url.0.split(['/', '.']).nth(2));
        let name = (table.account_name.as_ref().map(|name| name.0.to_ascii_lowercase()))
            .or(id_part(8))
            .or(first_label.map(str::to_ascii_lowercase))
            .unwrap_or_else(|| self.unique_name(cluster, ""));
        if !(3..=24).contains(&name.len()) || !is_made_of(&name, "") {
            return Err((
                "account_name",
                "a Batch account's name has 3 to 24 letters and digits; give such a name",
            ));
        }
        let domain = match table.cloud.as_ref().map(|cloud| cloud.0).unwrap_or_default() {
            AzureCloud::Public => "batch.azure.com",
            AzureCloud::UsGovernment => "batch.usgovcloudapi.net",
            AzureCloud::China => "batch.chinacloudapi.cn",
            AzureCloud::Bleu => "batch.sovcloud-api.fr",
        };
        table.endpoint.get_or_insert_with(|| Url(format!("https://{name}.{}.{domain}", self.location)));
        if let Some(subscription) = &self.subscription {
            let group = format!("/subscriptions/{subscription}/resourceGroups/{}", self.resource_group);
            table
                .resource_id
                .get_or_insert(Text(format!("{group}/providers/Microsoft.Batch/batchAccounts/{name}")));
        }
        table.account_name = Some(Word(name));
        Ok(())
    }
}
