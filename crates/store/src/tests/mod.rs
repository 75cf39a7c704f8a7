mod crashes;
mod damage;
mod failures;
mod kept;
mod model;
mod rig;
mod space;
