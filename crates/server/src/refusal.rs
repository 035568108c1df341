//! A request's failure, as a status and one line of text.

use std::fmt::Display;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};

#[derive(Debug)]
pub struct Refusal(StatusCode, String);

pub type Reply<T> = Result<axum::Json<T>, Refusal>;

impl Refusal {
    pub fn bad_request(cause: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("{cause:#}"))
    }

    pub fn forbidden(cause: impl Display) -> Self {
        Self(StatusCode::FORBIDDEN, format!("{cause:#}"))
    }

    pub fn not_found(cause: impl Display) -> Self {
        Self(StatusCode::NOT_FOUND, format!("{cause:#}"))
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{cause:#}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
