//! The vhosts, the first user and the definitions that the settings ask for.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use warren_cluster::Cluster;
use warren_core::{
    Broker, Change, Error, GUEST, Name, Operator, PasswordHash, Permission, RuleChange, User,
};

use crate::settings::{Admin, Settings};

#[derive(Debug, thiserror::Error)]
pub(crate) enum SeedError {
    #[error(transparent)]
    Settings(#[from] Error),
    #[error("cannot import {}: {cause}", file.display())]
    Definitions { file: PathBuf, cause: String },
}

pub(crate) struct Seed {
    admin: Option<Admin>,
    vhosts: Vec<String>,
    /// A file, and what it has.
    definitions: Option<(PathBuf, Vec<u8>)>,
}

impl SeedError {
    fn of_file(file: PathBuf, cause: impl ToString) -> Self {
        Self::Definitions { file, cause: cause.to_string().replace(char::is_control, " ") }
    }
}

impl Seed {
    pub(crate) fn read(settings: &Settings) -> Result<Self, SeedError> {
        let read = |file: PathBuf| match fs::read(&file) {
            Ok(bytes) => Ok((file, bytes)),
            Err(cause) => Err(SeedError::of_file(file, cause)),
        };
        let definitions = settings.definitions.clone().map(read).transpose()?;
        Ok(Self { admin: settings.admin.clone(), vhosts: settings.vhosts.clone(), definitions })
    }

    /// Adds to what is stored. Taking something out of the settings or the file does not delete it.
    pub(crate) async fn apply(&self, broker: &Arc<Broker>) -> Result<(), SeedError> {
        if let Some((file, bytes)) = &self.definitions {
            // The file may refer to what the settings name, and they have the last word over it.
            self.add_named(broker, false).await?;
            let operator = Operator::system(Arc::clone(broker));
            let imported = warren_http::import_definitions(&operator, bytes).await;
            imported.map_err(|cause| SeedError::of_file(file.clone(), cause))?;
        }
        Ok(self.add_named(broker, true).await?)
    }

    /// Then lets the node serve.
    pub(crate) async fn apply_once_joined(self, cluster: &Cluster) -> Result<(), SeedError> {
        loop {
            let stay = cluster.until_joined().await;
            match self.apply(cluster.broker()).await {
                Ok(()) => break,
                Err(error) if cluster.until_joined().await == stay => return Err(error),
                // It has lost the cluster meanwhile.
                Err(_) => {}
            }
        }
        cluster.open();
        Ok(())
    }

    async fn add_named(&self, broker: &Arc<Broker>, may_add_guest: bool) -> Result<(), Error> {
        let operator = Operator::system(Arc::clone(broker));
        let name = self.admin.as_ref().map_or(GUEST, |admin| &admin.user);
        let stored = operator.user_named(name)?;
        // A crash may have come between an administrator and its permissions.
        let has_none = self.admin.is_some() && operator.permissions(None, Some(name))?.is_empty();
        let (is_stored, is_new) = (stored.is_some(), stored.is_none() || has_none);
        let mut changes = match &self.admin {
            Some(admin) => put_admin(broker, admin, stored),
            None if may_add_guest && broker.user_names().is_empty() => {
                vec![Change::PutUser(User::guest())]
            }
            None => vec![],
        };
        let has_user = is_stored || !changes.is_empty();

        let old = Vec::from_iter(operator.vhosts(None)?.into_iter().map(|it| it.name));
        let new = self.vhosts.iter().map(Name::from).filter(|vhost| !old.contains(vhost));
        changes.extend(new.clone().map(Change::AddVhost));
        // The user gets each vhost once, so that what an operator takes away stays so.
        for vhost in old.iter().filter(|_| is_new).cloned().chain(new).filter(|_| has_user) {
            let permit = RuleChange::Permit { user: name.into(), permission: Permission::full() };
            changes.push(permit.in_vhost(&vhost));
        }
        // All are made before any is awaited, so that they are stored together.
        for stored in Vec::from_iter(changes.into_iter().map(|change| operator.change(change))) {
            stored.await?;
        }
        Ok(())
    }
}

fn put_admin(broker: &Broker, admin: &Admin, stored: Option<User>) -> Vec<Change> {
    let password = PasswordHash::of(admin.password.0.as_bytes(), broker.limits().hashing);
    let mut user = User::administrator(&admin.user, password);
    if let Some(stored) = stored {
        let others = Vec::from_iter(stored.tags.into_iter().filter(|tag| !user.tags.contains(tag)));
        user.tags.extend(others);
        user.limits = stored.limits;
    }
    let without_guest = (admin.user != GUEST).then(|| Change::RemoveUser(GUEST.into()));
    [Change::PutUser(User { local_only: false, ..user })].into_iter().chain(without_guest).collect()
}
