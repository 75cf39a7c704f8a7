mod crashes;
mod damage;
mod disk;
mod failures;
mod model;
mod rig;
mod space;
