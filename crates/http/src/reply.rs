//! The forms of a successful reply. Each also describes itself for the OpenAPI document.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::openapi::{self, AllOf, Array, Content, Object, OneOf, RefOr, Schema};
use utoipa::{IntoResponses, PartialSchema, ToSchema};

use crate::listing::{Counts, Selection};

pub(crate) const JSON: &str = "application/json";

pub(crate) type Responses = BTreeMap<String, RefOr<openapi::Response>>;

/// A `T` that is already JSON, since a large one is written away from the threads that serve.
pub(crate) struct One<T>(Vec<u8>, PhantomData<fn() -> T>);

impl<T: Serialize> One<T> {
    pub(crate) fn new(item: T) -> Self {
        Selection::default().of(item)
    }

    pub(crate) fn written(json: Vec<u8>) -> Self {
        Self(json, PhantomData)
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

impl<T> IntoResponse for One<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, JSON)], self.0).into_response()
    }
}

impl<T: ToSchema> IntoResponses for One<T> {
    fn responses() -> Responses {
        described("200", "The result.", T::schema())
    }
}

/// A list of `T`, or a page of one.
pub(crate) struct Listed<T>(One<T>);

impl<T: Serialize> Listed<T> {
    pub(crate) fn written(json: Vec<u8>) -> Self {
        Self(One::written(json))
    }
}

impl<T> IntoResponse for Listed<T> {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}

impl<T: ToSchema> IntoResponses for Listed<T> {
    fn responses() -> Responses {
        let list = || Array::new(T::schema());
        let items = Object::builder().property("items", list()).required("items");
        let page = AllOf::builder().item(Counts::schema()).item(items);
        let either = OneOf::builder().item(list()).item(page);
        described("200", "A list or, with `page`, one page of it.", either.into())
    }
}

#[derive(IntoResponses)]
pub(crate) enum Stored {
    /// It is new.
    #[response(status = 201)]
    Created,
    /// It existed, and is now as asked.
    #[response(status = 204)]
    Existed,
}

impl Stored {
    pub(crate) fn unless(existed: bool) -> Self {
        if existed { Self::Existed } else { Self::Created }
    }
}

impl IntoResponse for Stored {
    fn into_response(self) -> Response {
        match self {
            Self::Created => StatusCode::CREATED.into_response(),
            Self::Existed => StatusCode::NO_CONTENT.into_response(),
        }
    }
}

/// It is done.
#[derive(IntoResponses)]
#[response(status = 204)]
pub(crate) struct Done;

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        StatusCode::NO_CONTENT.into_response()
    }
}

/// The address of what was made, relative to the request's.
pub(crate) struct Located(pub(crate) String);

impl IntoResponse for Located {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, [(LOCATION, self.0)]).into_response()
    }
}

impl IntoResponses for Located {
    fn responses() -> Responses {
        let response = openapi::Response::new("It exists, and `Location` has its address.");
        [("201".into(), response.into())].into()
    }
}

pub(crate) fn described(status: &str, description: &str, schema: RefOr<Schema>) -> Responses {
    let response = openapi::Response::builder().description(description);
    [(status.into(), response.content(JSON, Content::new(Some(schema))).into())].into()
}
