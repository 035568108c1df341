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
        Self(StatusCode::BAD_REQUEST, cause.to_string())
    }

    pub fn forbidden(cause: impl Display) -> Self {
        Self(StatusCode::FORBIDDEN, cause.to_string())
    }

    pub fn not_found(cause: impl Display) -> Self {
        Self(StatusCode::NOT_FOUND, cause.to_string())
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
