//! Turns the entries of a file into changes, which the core then makes all together.

use std::collections::BTreeSet;
use std::fmt::Display;

use foldhash::HashMap;
use warren_core::{
    BindingOptions, Change, Destination, ExchangeKind, Name, Operator, PURPOSE_ARGUMENT, Policy,
    PolicyKind, QUEUE_KIND_ARGUMENT, RESERVED_PREFIX, RuleChange, TopologyChange, VhostSettings,
    decode_file,
};

use super::entry::{Entry, File, Place};
use crate::MQTT_QUEUE_PREFIX;
use crate::error::{ApiError, Reply};
use crate::spec::{
    BindingSpec, ExchangeFlags, ParameterSpec, ParameterValue, PermissionSpec, PolicySpec,
    QueueFlags, Setting, TopicPermissionSpec, UserSpec, VhostSpec,
};

/// Further ones are only counted.
const WARNINGS_MAX: usize = 1000;

/// RabbitMQ's own types of exchange that Warren lacks. Any other unknown type is a mistake.
const FOREIGN_EXCHANGES: [&str; 5] =
    ["x-jms-topic", "x-local-random", "x-modulus-hash", "x-random", "x-recent-history"];
/// Every export has some of these, which are about the cluster that it came from.
const OWN_GLOBAL_PARAMETERS: [&str; 2] = ["internal_cluster_id", "imported_definition_hash_value"];

const USERS: &str = "users";
type Add = fn(&mut Plan<'_>, &Entry<'_>) -> Reply<()>;
/// After the users. Each list needs only those before it.
const OF_BROKER: [(&str, Add); 4] = [
    ("vhosts", |plan, entry| plan.add_vhost(entry)),
    ("permissions", |plan, entry| plan.add_permission(entry)),
    ("topic_permissions", |plan, entry| plan.add_topic_permission(entry)),
    ("global_parameters", |plan, entry| plan.add_global_parameter(entry)),
];
const OF_VHOST: [(&str, Add); 5] = [
    ("policies", |plan, entry| plan.add_policy(entry, PolicyKind::Ordinary, entry.spec()?)),
    ("exchanges", |plan, entry| plan.add_exchange(entry)),
    ("queues", |plan, entry| plan.add_queue(entry)),
    ("bindings", |plan, entry| plan.add_binding(entry)),
    // Last, since a link starts at once, and declares what it does not find.
    ("parameters", |plan, entry| plan.add_parameter(entry)),
];

/// With `vhost`, everything goes there, and what is not of one vhost is left out.
pub(crate) async fn import(
    operator: &Operator,
    vhost: Option<&str>,
    bytes: &[u8],
) -> Reply<Vec<String>> {
    let text = decode_file(bytes).map_err(ApiError::bad_request)?;
    let file = File::read(&text)?;
    let lists = Vec::from_iter(OF_BROKER.iter().chain(&OF_VHOST).map(|it| it.0).chain([USERS]));
    if !file.is_empty() && !lists.iter().any(|list| file.has(list)) {
        return Err(ApiError::bad_request(format!("the file has none of {}", lists.join(", "))));
    }

    let mut plan = Plan::new(operator, vhost)?;
    if vhost.is_some() {
        if file.entries(USERS)?.next().is_some() {
            plan.warn(USERS, "skipped with their permissions, in an import into one vhost");
        }
    } else {
        if let Some(entry) = file.origin() {
            plan.add_vhost(&entry).map_err(|error| entry.blame(error))?;
            plan.origin = Some(entry.text("name")?.into());
        }
        for entry in file.entries(USERS)? {
            let entry = entry?;
            plan.add_user(&entry).await.map_err(|error| entry.blame(error))?;
        }
        plan.add_lists(&file, &OF_BROKER)?;
    }
    plan.add_lists(&file, &OF_VHOST)?;
    plan.carry_out().await
}

struct Plan<'a> {
    operator: &'a Operator,
    /// The vhost for every entry, whatever it says.
    target: Option<&'a str>,
    /// The vhost for entries that name none.
    origin: Option<String>,
    /// Of each vhost, as the changes so far leave them.
    settings: HashMap<Name, VhostSettings>,
    /// The queues and exchanges whose bindings are skipped with them, each after its vhost.
    skipped: BTreeSet<(Name, Destination)>,
    changes: Vec<Change>,
    /// For each change.
    places: Vec<Place>,
    warnings: Vec<String>,
    warning_count: usize,
}

impl<'a> Plan<'a> {
    fn new(operator: &'a Operator, target: Option<&'a str>) -> Reply<Self> {
        let vhosts = operator.vhosts(target).map_err(ApiError::of_change)?;
        let settings = vhosts.into_iter().map(|it| (it.name, it.settings)).collect();
        let (origin, skipped, changes, places, warnings, warning_count) = Default::default();
        Ok(Self {
            operator,
            target,
            origin,
            settings,
            skipped,
            changes,
            places,
            warnings,
            warning_count,
        })
    }

    fn add_lists(&mut self, file: &File<'_>, lists: &[(&'static str, Add)]) -> Reply<()> {
        for (list, add) in lists {
            for entry in file.entries(list)? {
                let entry = entry?;
                add(self, &entry).map_err(|error| entry.blame(error))?;
            }
        }
        Ok(())
    }

    async fn carry_out(self) -> Reply<Vec<String>> {
        let Self { operator, changes, places, mut warnings, warning_count, .. } = self;
        operator.import(changes).await.map_err(|error| match error.index {
            Some(index) => places[index].blame(error.cause),
            None => error.cause.into(),
        })?;
        if warning_count > WARNINGS_MAX {
            warnings.push(format!("{} more warnings", warning_count - WARNINGS_MAX));
        }
        warnings.iter().for_each(|warning| tracing::warn!(?warning, "in the definitions"));
        Ok(warnings)
    }

    fn push(&mut self, entry: &Entry<'_>, change: Change) {
        self.changes.push(change);
        self.places.push(entry.place.clone());
    }

    fn push_in_vhost(&mut self, entry: &Entry<'_>, change: impl Into<TopologyChange>) -> Reply<()> {
        let change = Change::Topology { vhost: self.vhost(entry)?, change: change.into() };
        self.push(entry, change);
        Ok(())
    }

    fn warn(&mut self, place: impl Display, warning: impl Display) {
        self.warning_count += 1;
        if self.warning_count <= WARNINGS_MAX {
            self.warnings.push(format!("{place}: {warning}"));
        }
    }

    fn skip(&mut self, entry: &Entry<'_>, what: Destination, reason: &str) -> Reply<()> {
        self.skipped.insert((self.vhost(entry)?, what));
        self.warn(&entry.place, format_args!("skipped, since {reason}"));
        Ok(())
    }

    fn vhost(&self, entry: &Entry<'_>) -> Reply<Name> {
        let vhost = self.target.or(entry.text("vhost").ok()).or(self.origin.as_deref());
        let problem = "it names no vhost; post one vhost's export to /api/definitions/VHOST";
        vhost.map(Name::from).ok_or_else(|| ApiError::bad_request(problem))
    }

    async fn add_user(&mut self, entry: &Entry<'_>) -> Reply<()> {
        let (name, spec) = (entry.text("name")?, entry.spec::<UserSpec>()?);
        let hash = spec.hash(self.operator).await?;
        let user = spec.user(name, hash, self.operator.user_named(name)?.as_ref());
        self.push(entry, Change::PutUser(user));
        Ok(())
    }

    fn add_vhost(&mut self, entry: &Entry<'_>) -> Reply<()> {
        let name = entry.text("name")?;
        let settings = self.settings.entry(name.into()).or_default();
        entry.spec::<VhostSpec>()?.apply(settings)?;
        let change = RuleChange::PutSettings(settings.clone()).in_vhost(name);
        self.push(entry, Change::AddVhost(name.into()));
        self.push(entry, change);
        Ok(())
    }

    fn add_permission(&mut self, entry: &Entry<'_>) -> Reply<()> {
        self.push_in_vhost(entry, entry.spec::<PermissionSpec>()?.grant(entry.text("user")?)?)
    }

    fn add_topic_permission(&mut self, entry: &Entry<'_>) -> Reply<()> {
        self.push_in_vhost(entry, entry.spec::<TopicPermissionSpec>()?.grant(entry.text("user")?)?)
    }

    fn add_global_parameter(&mut self, entry: &Entry<'_>) -> Reply<()> {
        let name = entry.text("name")?;
        if name.starts_with("mqtt_") {
            self.warn(&entry.place, "kept without effect; an MQTT client logs in as VHOST:USER");
        }
        if !OWN_GLOBAL_PARAMETERS.contains(&name) {
            self.push(entry, entry.spec::<ParameterValue>()?.put_global(name));
        }
        Ok(())
    }

    fn add_policy(
        &mut self,
        entry: &Entry<'_>,
        kind: PolicyKind,
        mut spec: PolicySpec,
    ) -> Reply<()> {
        let unknown = spec.definition.keys().filter(|key| !Policy::is_known_key(key));
        let unknown = Vec::from_iter(unknown.map(String::as_str)).join(", ");
        spec.definition.retain(|key, _| Policy::is_known_key(key));
        if !unknown.is_empty() {
            let what = format!("what has no meaning here: {unknown}");
            if spec.definition.is_empty() {
                let risk = "a policy of lower priority may now apply in its place";
                self.warn(&entry.place, format_args!("skipped, since it sets only {what}; {risk}"));
                return Ok(());
            }
            self.warn(&entry.place, format_args!("imported without {what}"));
        }
        self.push_in_vhost(entry, spec.put(kind, entry.text("name")?)?)
    }

    fn add_parameter(&mut self, entry: &Entry<'_>) -> Reply<()> {
        let spec: ParameterSpec = entry.spec()?;
        let component = &spec.component;
        match spec.setting(entry.text("name")?)? {
            Setting::Limits(limits) => {
                let settings = self.settings.entry(self.vhost(entry)?).or_default();
                limits.apply(settings);
                let change = RuleChange::PutSettings(settings.clone());
                self.push_in_vhost(entry, change)
            }
            Setting::OperatorPolicy(policy) => self.add_policy(entry, PolicyKind::Operator, policy),
            Setting::Link(parameter) => {
                if let Err(invalid) =
                    warren_federation::check(&parameter, &self.vhost(entry)?, None)
                {
                    self.warn(
                        &entry.place,
                        format_args!("kept, but it cannot run here: {invalid}"),
                    );
                }
                self.push_in_vhost(entry, RuleChange::PutParameter(parameter))
            }
            Setting::Unknown => {
                self.warn(&entry.place, format_args!("skipped, since {component} is unknown here"));
                Ok(())
            }
        }
    }

    fn add_exchange(&mut self, entry: &Entry<'_>) -> Reply<()> {
        let name = entry.text("name")?;
        let is_built_in = name.is_empty() || name.starts_with(RESERVED_PREFIX);
        if is_built_in || self.operator.exchange(&self.vhost(entry)?, name).is_ok() {
            return Ok(());
        }
        let kind = entry.text("type")?;
        if FOREIGN_EXCHANGES.contains(&kind) {
            let reason = format!("there is no {kind} here");
            return self.skip(entry, Destination::Exchange(name.into()), &reason);
        }
        let mut flags: ExchangeFlags = entry.spec()?;
        if kind == ExchangeKind::FederationUpstream.name()
            || flags.arguments.contains_key(PURPOSE_ARGUMENT)
        {
            return self.skip(entry, Destination::Exchange(name.into()), "it is a link's own");
        }
        flags.durable.get_or_insert(true);
        self.push_in_vhost(entry, TopologyChange::AddExchange(flags.spec(name)?))
    }

    fn add_queue(&mut self, entry: &Entry<'_>) -> Reply<()> {
        let (name, vhost) = (entry.text("name")?, self.vhost(entry)?);
        if name.starts_with(RESERVED_PREFIX) || self.operator.queue(&vhost, name).is_ok() {
            return Ok(());
        }
        let mut flags: QueueFlags = entry.spec()?;
        // RabbitMQ exports these, but not their sessions. Here they would only fill.
        if name.starts_with(MQTT_QUEUE_PREFIX) {
            return self.skip(entry, Destination::Queue(name.into()), "it is an MQTT session's");
        }
        if flags.arguments.contains_key(PURPOSE_ARGUMENT) {
            return self.skip(entry, Destination::Queue(name.into()), "it is a link's own");
        }
        flags.durable.get_or_insert(true);
        // Erlang's word for nothing has found its way into exports.
        flags.arguments.retain(|name, value| name != QUEUE_KIND_ARGUMENT || value != "undefined");
        let mut spec = flags.spec(name)?;
        if let Some(kind) = self.settings.get(&vhost).and_then(|it| it.default_queue_kind)
            && (spec.durable && !spec.auto_delete)
            && spec.arguments.get(QUEUE_KIND_ARGUMENT).is_none()
        {
            spec.arguments.push(QUEUE_KIND_ARGUMENT, kind.name());
        }
        self.push_in_vhost(entry, TopologyChange::AddQueue(spec))
    }

    fn add_binding(&mut self, entry: &Entry<'_>) -> Reply<()> {
        let (binding, vhost) = (entry.spec::<BindingSpec>()?.binding(), self.vhost(entry)?);
        for end in [Destination::Exchange(binding.source.clone()), binding.destination.clone()] {
            let (name, exists) = match &end {
                Destination::Queue(name) => (name, self.operator.queue(&vhost, name).is_ok()),
                Destination::Exchange(name) => (name, self.operator.exchange(&vhost, name).is_ok()),
            };
            let is_skipped = || self.skipped.contains(&(vhost.clone(), end.clone()));
            if !exists && (name.starts_with(RESERVED_PREFIX) || is_skipped()) {
                self.warn(&entry.place, format_args!("skipped, since '{name}' is not imported"));
                return Ok(());
            }
        }
        self.push_in_vhost(entry, TopologyChange::Bind(binding, BindingOptions::default()))
    }
}
