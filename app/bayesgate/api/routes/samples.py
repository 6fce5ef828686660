"""Routes for listing, exporting, updating and deleting samples."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response

from bayesgate.api.dependencies import AdminKey, ContextDep, ModerateKey
from bayesgate.api.file_transfer import EXPORT_MEDIA_TYPES, ResponseExitStack, build_export_response
from bayesgate.api.request_body import depend_on_json_body
from bayesgate.api.schemas.common import ModelName, PageRequestDep
from bayesgate.api.schemas.review import AuthorReply, ReviewReply
from bayesgate.api.schemas.samples import (
    CleanText,
    MatchCountsReply,
    PutBody,
    SampleId,
    SampleReply,
)
from bayesgate.domain.inputs import to_string
from bayesgate.domain.pagination import Page
from bayesgate.domain.samples import DeletionResult, PurgeResult, SampleFilter
from bayesgate.errors import InvalidError
from bayesgate.services.samples import corrections, deletion, queries, stale_versions

router = APIRouter(tags=["samples"])


async def _parse_sample_filter(
    label: CleanText | None = None,
    search_text: Annotated[
        CleanText | None, Query(alias="q", description="Case-insensitive search text.")
    ] = None,
    upload: Annotated[CleanText | None, Query(description="The upload id from a receipt.")] = None,
    actor: Annotated[
        CleanText | None, Query(description="The actor who submitted the correction.")
    ] = None,
    since: Annotated[
        datetime | None, Query(description="Earliest creation time; UTC if it has no offset.")
    ] = None,
    author: Annotated[CleanText | None, Query(description="Your id for the post's author.")] = None,
) -> SampleFilter:
    since_timestamp = since.replace(tzinfo=since.tzinfo or UTC).timestamp() if since else None
    return SampleFilter(label, search_text, upload, actor, since_timestamp, author)


SampleFilterDep = Annotated[SampleFilter, Depends(_parse_sample_filter)]


@router.get(
    "/models/{name}/samples",
    response_model=Page[SampleReply],
    responses={200: {"content": {media_type: {} for media_type in EXPORT_MEDIA_TYPES.values()}}},
)
def list_samples(
    _key: ModerateKey,
    context: ContextDep,
    model_name: ModelName,
    sample_filter: SampleFilterDep,
    page_request: PageRequestDep,
    exit_stack: ResponseExitStack,
    order: Literal["oldest", "newest"] = "oldest",
    format: Literal["json", "csv", "jsonl"] = "json",
) -> Page[SampleReply] | Response:
    """List one page of samples.

    With `format=csv` or `format=jsonl`, export all matching samples as a file that can be uploaded.
    """
    if format == "json":
        page = queries.list_samples(
            context, model_name, sample_filter, page_request, newest_first=order == "newest"
        )
        return Page([SampleReply.from_sample(sample) for sample in page.items], page.next)
    return build_export_response(context, model_name, sample_filter, format, exit_stack)


@router.get("/models/{name}/sample-counts")
def count_samples(
    _key: ModerateKey, context: ContextDep, model_name: ModelName, sample_filter: SampleFilterDep
) -> MatchCountsReply:
    """Count what deleting samples with this filter would erase or return to the review queue."""
    return MatchCountsReply.from_counts(queries.count_matches(context, model_name, sample_filter))


@router.get("/models/{name}/authors/{id:path}")
def get_author(
    _key: ModerateKey, context: ContextDep, model_name: ModelName, author: SampleId
) -> AuthorReply:
    """Get one author's samples and pending posts, which deleting samples by `author` erases."""
    records = queries.find_author_records(context, model_name, author)
    return AuthorReply(
        samples=list(map(SampleReply.from_sample, records.samples.items)),
        pending=list(map(ReviewReply.from_item, records.pending)),
        counts=MatchCountsReply.from_counts(records.counts),
    )


@router.delete("/models/{name}/samples")
def delete_samples(
    key: AdminKey,
    context: ContextDep,
    model_name: ModelName,
    sample_filter: SampleFilterDep,
    expected_count: Annotated[
        int | None, Query(description="Fail with 409 unless this is the `total` of the matches.")
    ] = None,
) -> DeletionResult:
    """Delete the samples that match the filter.

    With `upload` or `actor`, the samples that they replaced are restored.
    """
    return deletion.delete_matching_samples(
        context, model_name, sample_filter, actor=key.name, expected_count=expected_count
    )


@router.get("/models/{name}/samples/{id:path}")
def get_sample(
    _key: ModerateKey, context: ContextDep, model_name: ModelName, sample_id: SampleId
) -> SampleReply:
    """Get a sample by id."""
    return SampleReply.from_sample(queries.get_sample(context, model_name, sample_id))


@router.put(
    "/models/{name}/samples/{id:path}",
    responses={201: {"model": SampleReply, "description": "A new sample was created"}},
)
def put_sample(
    _key: ModerateKey,
    context: ContextDep,
    model_name: ModelName,
    sample_id: SampleId,
    body: Annotated[PutBody, depend_on_json_body(PutBody)],
    response: Response,
) -> SampleReply:
    """Create or replace the sample with this id. Changing only the label counts as a correction."""
    record = body.to_record()
    if to_string(record.pop("id", sample_id)) != sample_id:
        raise InvalidError(
            "id_mismatch", "`id` in the body differs from the id in the path. Omit it."
        )
    sample, is_new = corrections.put_sample(
        context, model_name, sample_id, record, actor=body.actor_name, new_label=body.new_label
    )
    response.status_code = 201 if is_new else 200
    return SampleReply.from_sample(sample)


@router.delete("/models/{name}/samples/{id:path}", status_code=204)
def delete_sample(
    key: AdminKey,
    context: ContextDep,
    model_name: ModelName,
    sample_id: SampleId,
    response: Response,
) -> None:
    """Erase a sample or a pending post, including any samples that it replaced.

    The `Stale-Versions` response header lists any versions that were trained on erased samples.
    """
    result = deletion.delete_sample(context, model_name, sample_id, actor=key.name)
    if version_numbers := result.stale_versions:
        response.headers["Stale-Versions"] = ", ".join(map(str, version_numbers))


@router.get("/models/{name}/stale-versions")
def list_stale_versions(_key: ModerateKey, context: ContextDep, model_name: ModelName) -> Page[int]:
    """List the versions that may have been trained on samples that have since been erased."""
    return Page(stale_versions.list_stale_versions(context, model_name), None)


@router.delete("/models/{name}/stale-versions")
def purge_stale_versions(
    key: AdminKey,
    context: ContextDep,
    model_name: ModelName,
    rewrite: Annotated[
        bool,
        Query(description="Also rewrite the database files. This blocks all writes until done."),
    ] = False,
) -> PurgeResult:
    """Delete the versions trained on erased samples. The live version must not be one of them."""
    if rewrite:
        key.require_access("admin", all_models=True)
    return stale_versions.purge_stale_versions(
        context, model_name, actor=key.name, rewrite_files=rewrite
    )
