//! Everything is sorted, so that two exports can be compared.

use foldhash::HashSet;
use serde::Serialize;
use utoipa::ToSchema;
use warren_core::{
    BindingView, Destination, ExchangeView, Operator, PolicyKind, QUEUE_KIND_ARGUMENT, QueueView,
    RESERVED_PREFIX, Tag,
};

use crate::error::{Reply, found};
use crate::listing::{Row, sorted};
use crate::spec::{
    BindingSpec, ExchangeFlags, Grant, Named, ParameterSpec, ParameterValue, PermissionSpec,
    PolicySpec, QueueFlags, TopicPermissionSpec, UserSpec, VhostSpec,
};
use crate::{PRODUCT, RABBITMQ_VERSION, VERSION};

/// An import needs none of the fields. In the export of one vhost, no entry names it.
#[derive(Serialize, ToSchema)]
pub(crate) struct Definitions {
    rabbit_version: &'static str,
    rabbitmq_version: &'static str,
    product_name: &'static str,
    product_version: &'static str,
    #[serde(flatten)]
    extent: Extent,
    parameters: Vec<Named<ParameterSpec>>,
    policies: Vec<Named<PolicySpec>>,
    queues: Vec<Named<QueueFlags>>,
    exchanges: Vec<Named<ExchangeFlags>>,
    bindings: Vec<BindingSpec>,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "rabbitmq_definition_format", rename_all = "snake_case")]
enum Extent {
    Cluster {
        users: Vec<Named<UserSpec>>,
        vhosts: Vec<Named<VhostSpec>>,
        permissions: Vec<Grant<PermissionSpec>>,
        topic_permissions: Vec<Grant<TopicPermissionSpec>>,
        global_parameters: Vec<Named<ParameterValue>>,
    },
    SingleVirtualHost {
        original_vhost_name: String,
        #[serde(flatten)]
        spec: VhostSpec,
    },
}

impl Extent {
    fn of(operator: &Operator, vhost: Option<&str>) -> Reply<Self> {
        let vhosts = operator.vhosts(vhost)?.into_iter();
        let mut vhosts = vhosts.map(|it| Named::new(&it.name, VhostSpec::of(&it.settings)));
        if vhost.is_some() {
            let Named { name, spec, .. } = found(vhosts.next())?;
            return Ok(Self::SingleVirtualHost { original_vhost_name: name, spec });
        }
        let of_topics = operator.topic_permissions(None, None)?;
        Ok(Self::Cluster {
            users: sorted(operator.users()?.iter().map(UserSpec::of)),
            vhosts: sorted(vhosts),
            permissions: sorted(operator.permissions(None, None)?.into_iter().map(Grant::from)),
            topic_permissions: sorted(of_topics.into_iter().map(Grant::from)),
            global_parameters: sorted(ParameterValue::globals(operator)?),
        })
    }
}

impl Definitions {
    pub(crate) fn of(operator: &Operator, vhost: Option<&str>) -> Reply<Self> {
        operator.require(Tag::Administrator)?;
        let (mut queues, mut exchanges) = (operator.queues(vhost)?, operator.exchanges(vhost)?);
        queues.retain(is_exported);
        exchanges.retain(|it| !it.name().is_empty() && !it.name().starts_with(RESERVED_PREFIX));
        let exported: HashSet<_> = queues.iter().map(|it| (it.vhost(), &it.spec().name)).collect();
        let mut bindings = operator.bindings(vhost)?;
        bindings.retain(|it| match &it.binding.destination {
            Destination::Queue(name) => exported.contains(&(&it.vhost, name)),
            Destination::Exchange(_) => true,
        });
        let is_whole = vhost.is_none();
        let binding = |it: BindingView| BindingSpec::of(is_whole.then_some(&it.vhost), &it.binding);
        Ok(Self {
            rabbit_version: RABBITMQ_VERSION,
            rabbitmq_version: RABBITMQ_VERSION,
            product_name: PRODUCT,
            product_version: VERSION,
            extent: Extent::of(operator, vhost)?,
            parameters: entries(ParameterSpec::list_with_authors(operator, vhost)?, is_whole),
            policies: entries(
                PolicySpec::list_with_authors(operator, PolicyKind::Ordinary, vhost)?,
                is_whole,
            ),
            queues: entries(queues.iter().map(queue), is_whole),
            exchanges: entries(exchanges.iter().map(exchange), is_whole),
            bindings: sorted(bindings).into_iter().map(binding).collect(),
        })
    }
}

/// The others belong to a client, which declares them itself wherever it connects.
fn is_exported(queue: &QueueView) -> bool {
    let spec = queue.spec();
    !queue.is_of_sessions && spec.owner.is_none() && !spec.name.starts_with(RESERVED_PREFIX)
}

/// With its type, or it would get the default of the vhost that imports it.
fn queue(view: &QueueView) -> Named<QueueFlags> {
    let mut flags = QueueFlags::of(view.spec());
    flags.arguments.insert(QUEUE_KIND_ARGUMENT.into(), view.kind().name().into());
    Named::within(view.vhost(), view.name(), flags)
}

fn exchange(view: &ExchangeView) -> Named<ExchangeFlags> {
    Named::within(&view.vhost, view.name(), ExchangeFlags::of(&view.spec))
}

fn entries<T>(all: impl IntoIterator<Item = Named<T>>, is_whole: bool) -> Vec<Named<T>> {
    let entry = |it: Named<T>| Named { vhost: it.vhost.filter(|_| is_whole), ..it };
    sorted(all).into_iter().map(entry).collect()
}
