mod crashes;
mod damage;
mod failures;
mod kept;
mod model;
mod node;
mod rig;
mod space;
