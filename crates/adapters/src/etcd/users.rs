//! Reads and edits etcd's users and roles.

use std::time::Duration;

use etcd_client::{PermissionType, RoleRevokePermissionOptions};
use futures_util::future::try_join_all;
use quorate_core::model::{
    Client, Code, Diagnostic, Grants, KeyRange, Permission, ROOT, Secret, SecretSource, User, Users,
};
use quorate_core::planner::AuthStep;

use super::{CALL_TIME, CallError, Etcd, READ_TIME, call, errors, within};
use crate::{secrets, util};

/// How closely to look at the users.
#[derive(Clone, Copy)]
pub struct UserQuery<'a> {
    pub clients: &'a [Client],
    /// Each try costs the member a bcrypt hash.
    pub tries_passwords: bool,
    /// Whether the member is known to serve, so that it is worth a long wait.
    pub is_patient: bool,
}

impl Etcd {
    /// Takes one round trip: it asks for each client's user and role before it knows which exist.
    pub async fn users(&self, query: UserQuery<'_>) -> Result<Users, Diagnostic> {
        let limit = if query.is_patient { CALL_TIME } else { READ_TIME };
        let (mut for_users, mut for_roles) = (self.led.auth_client(), self.led.auth_client());
        let is_enabled = async {
            let unsure = || Diagnostic::new(Code::Timeout, "etcd didn't say whether its authentication is on");
            self.has_auth().await.ok_or_else(unsure)
        };
        let clients = query.clients.iter().map(|client| async move {
            let password = client.password.as_ref().filter(|_| query.tries_passwords);
            let role = Users::role_of(&client.name);
            let (user, grants) = tokio::try_join!(self.user(&client.name, password, limit), self.grants(&role, limit))?;
            Ok(((client.name.clone(), user), (role, grants)))
        });
        let (is_enabled, users, roles, root, clients) = tokio::try_join!(
            is_enabled,
            within(limit, for_users.user_list()),
            within(limit, for_roles.role_list()),
            self.user(ROOT, None, limit),
            try_join_all(clients),
        )?;
        let mut all = Users {
            is_enabled,
            users: users.users().iter().map(|name| (name.clone(), User::default())).collect(),
            roles: roles.roles().iter().map(|name| (name.clone(), Grants::new())).collect(),
        };
        all.users.extend(root.map(|root| (ROOT.to_owned(), root)));
        for ((name, user), (role, grants)) in clients {
            all.users.extend(user.map(|user| (name, user)));
            all.roles.extend(grants.map(|grants| (role, grants)));
        }
        Ok(all)
    }

    async fn user(
        &self,
        name: &str,
        password: Option<&SecretSource>,
        limit: Duration,
    ) -> Result<Option<User>, Diagnostic> {
        let (mut client, mut for_login) = (self.led.auth_client(), self.led.auth_client());
        let login = async {
            let Some(password) = password.map(|it| secrets::password(name, it)).transpose()? else { return Ok(None) };
            match within(limit, for_login.authenticate(name.to_owned(), password.expose().to_owned())).await {
                Ok(_) => Ok(Some(true)),
                Err(why) => errors::says_auth_is_on(&why).map(|is_on| is_on.then_some(false)).ok_or(why),
            }
        };
        let user = async { unless_missing(within(limit, client.user_get(name)).await) };
        let (user, takes_password) = tokio::try_join!(user, login)?;
        Ok(user.map(|user| User { roles: user.roles().iter().cloned().collect(), takes_password }))
    }

    async fn grants(&self, role: &str, limit: Duration) -> Result<Option<Grants>, Diagnostic> {
        let grant = |it: &etcd_client::Permission| {
            let permission = match PermissionType::try_from(it.get_type()) {
                Ok(PermissionType::Read) => Permission::Read,
                Ok(PermissionType::Write) => Permission::Write,
                _ => Permission::ReadWrite,
            };
            (KeyRange { key: it.key().into(), end: it.range_end().into() }, permission)
        };
        let role = unless_missing(within(limit, self.led.auth_client().role_get(role)).await)?;
        Ok(role.map(|role| role.permissions().iter().map(grant).collect()))
    }

    pub async fn edit_users(&self, step: &AuthStep) -> Result<(), CallError> {
        let mut client = self.led.auth_client();
        let text = |user: &str, source: Option<SecretSource>| {
            let unknown = || Ok(Secret::new(format!("{:032x}{:032x}", util::random(), util::random())));
            let password = source.map_or_else(unknown, |source| secrets::password(user, &source));
            password.map(|password| password.expose().to_owned()).map_err(CallError::Final)
        };
        match step.clone() {
            AuthStep::AddRole(role) => call(client.role_add(role)).await,
            AuthStep::DeleteRole(role) => call(client.role_delete(role)).await,
            AuthStep::GrantKeys { role, range, permission } => {
                let permission = match permission {
                    Permission::Read => etcd_client::Permission::read(range.key),
                    Permission::Write => etcd_client::Permission::write(range.key),
                    Permission::ReadWrite => etcd_client::Permission::read_write(range.key),
                };
                call(client.role_grant_permission(role, permission.with_range_end(range.end))).await
            }
            AuthStep::RevokeKeys { role, range } => {
                let options = RoleRevokePermissionOptions::new().with_range_end(range.end);
                call(client.role_revoke_permission(role, range.key, Some(options))).await
            }
            AuthStep::AddUser(user) => call(client.user_add(&user, text(&user, None)?, None)).await,
            AuthStep::SetPassword { user, password } => {
                call(client.user_change_password(&user, text(&user, password)?)).await
            }
            AuthStep::DeleteUser(user) => call(client.user_delete(user)).await,
            AuthStep::GrantRole { user, role } => call(client.user_grant_role(user, role)).await,
            AuthStep::RevokeRole { user, role } => call(client.user_revoke_role(user, role)).await,
            AuthStep::Enable => call(client.auth_enable()).await,
            AuthStep::Disable => call(client.auth_disable()).await,
        }
    }
}

fn unless_missing<T>(reply: Result<T, Diagnostic>) -> Result<Option<T>, Diagnostic> {
    reply.map(Some).or_else(|why| if errors::says_no_such_name(&why.message) { Ok(None) } else { Err(why) })
}
