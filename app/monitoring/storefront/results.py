"""Converts storefront errors to check results."""

from app.monitoring.reasons import common, storefront
from app.monitoring.results import CheckResult
from app.monitoring.rules.responses import detect_bot_challenge, detect_page_error
from app.platforms.storefront.base import StorefrontError, StorefrontErrorCode

_REASON_BY_ERROR_CODE = {
    StorefrontErrorCode.THROTTLED: common.RATE_LIMITED,
    StorefrontErrorCode.FORBIDDEN: storefront.ACCESS_DENIED,
    StorefrontErrorCode.STOREFRONT_DISABLED: storefront.STOREFRONT_DISABLED,
    StorefrontErrorCode.PRODUCT_PAGE_MISSING: storefront.PERMALINKS_BROKEN,
    StorefrontErrorCode.PRODUCT_MOVED: storefront.PRODUCT_LINK_BROKEN,
}
_MISSING_ROUTE_ERRORS = (
    StorefrontErrorCode.STOREFRONT_DISABLED,
    StorefrontErrorCode.ROUTE_NOT_FOUND,
)


def is_page_missing(error_result: CheckResult | None) -> bool:
    return error_result is not None and error_result.reason in (common.NOT_FOUND, common.SOFT_404)


def classify_storefront_error(error: StorefrontError, has_worked: bool = True) -> CheckResult:
    """Convert `error` to a result.

    Unless `has_worked`, a missing route is not a failure: it may be disabled on purpose, or absent
    from a headless storefront.
    """
    response = error.response
    if response and not response.error and (challenge := detect_bot_challenge(response)):
        return challenge
    error_result = detect_page_error(response) if response else None
    is_absent = (
        error_result is None
        or is_page_missing(error_result)
        or error_result.reason is common.REJECTED
    )
    if error.error_code in _MISSING_ROUTE_ERRORS and is_absent and not has_worked:
        return storefront.ACCESS_DENIED()
    if error.error_code in _REASON_BY_ERROR_CODE:
        return _REASON_BY_ERROR_CODE[error.error_code](
            **({"excerpt": error.storefront_message} if error.storefront_message else {})
        )
    return error_result or storefront.UNEXPECTED_RESPONSE()
