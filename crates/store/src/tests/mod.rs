mod crashes;
mod damage;
mod disk;
mod failures;
mod kept;
mod model;
mod rig;
mod space;
