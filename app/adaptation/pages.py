import io
import re
from math import ceil
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, Response, abort, flash, redirect, render_template, request, send_file, url_for

from app.accounts.access import ANALYST, VIEWER, allow, who
from app.adaptation import actions, candidates, charts, labelling, verdicts
from app.adaptation import budget as budgets
from app.adaptation import drift as drifts
from app.adaptation.traffic import MOST_HOURS, TrafficSource, sources
from app.jobs.pages import to_job
from app.jobs.queue import ACTIVE
from app.models import promotion
from app.models.pages import named_model
from app.option_fields import fields_of
from app.store import site
from app.store.daily_budget import daily_budget, set_daily_budget
from app.store.database import db, now, take_lock
from app.store.models import all_models, derivation_of
from app.store.tables import Job, Run, StoredModel
from app.store.tables.models import Labelling, Promotion
from app.web import forms
from app.web.concurrent_edits import StaleError, merged
from ml.adaptation.options import LearnOptions, ProposeOptions, RecalibrateOptions
from ml.errors import InputError
from ml.evaluation.drift import DRIFT_THRESHOLD

pages = Blueprint("adaptation", __name__, url_prefix="/learning")


@pages.get("")
@allow(VIEWER)
def index() -> str:
    model = site.active_model()
    return render_template(
        "adaptation/index.html",
        model=model,
        verdicts=len(verdicts.ticked(model)) if model else 0,
        daily=daily_budget(),
        drift=[(run, drifts.drift_of(run)) for run in drifts.watched_runs()],
        candidates=candidates.latest_candidates(),
        labellings=labelling.all_labellings(),
        promotions=[(each, promotion.rollback_refusal(each)) for each in promotion.promotions()],
    )


@pages.route("/adapt", methods=["GET", "POST"])
@allow(ANALYST)
def adapt() -> Any:
    problem = None
    if request.method == "POST":
        try:
            return to_job(_adaptation(request.form.get("step"), forms.options_from_form(TrafficSource)))
        except InputError as error:
            problem = str(error)
    model = db.session.get(StoredModel, request.values.get("model", 0, int)) or site.active_model()
    page = render_template(
        "adaptation/adapt.html",
        models=all_models(model),
        model=model,
        sources=sources(),
        fields={
            field.name: field for each in (TrafficSource, LearnOptions, ProposeOptions) for field in fields_of(each)
        },
        problem=problem,
    )
    return page, 400 if problem else 200


@pages.route("/labels/<int:labelling_id>", methods=["GET", "POST"])
@allow(ANALYST)
def labels(labelling_id: int) -> Any:
    record = db.get_or_404(Labelling, labelling_id)
    if request.method == "POST":
        _save_labels(record)
        then = request.form.get("then")
        if then == "learn":
            options = forms.options_from_form(LearnOptions)
            return to_job(labelling.start_label_training(record, options, who(), named_model()))
        if then == "more":
            labelling.start_next_round(record, forms.options_from_form(ProposeOptions), who(), named_model())
            return redirect(url_for(".labels", labelling_id=record.id))
        flash("The labels are saved.", "success")
        return redirect(forms.local_url(request.form.get("next") or request.url))
    rounds = max(proposal.round for proposal in record.proposals)
    shown = min(max(request.args.get("round", rounds, type=int), 1), rounds)
    own = (Job.kind == "adapt") & (Job.request["labelling"].as_integer() == record.id)
    job = db.session.scalar(sa.select(Job).where(own).order_by(Job.id.desc()).limit(1))
    models = [model for model in all_models(record.model) if not labelling.refusal(model, record)]
    preferred = (job and job.model_id, record.model_id, site.preference("active model"))
    return render_template(
        "adaptation/labels.html",
        labelling=record,
        rounds=rounds,
        round=shown,
        flows=labelling.proposed_flows(record, shown),
        form_fields=labelling.form_fields,
        given=(given := [proposal.label for proposal in record.proposals if proposal.label]),
        attacks=[label for label in given if labelling.form_fields(label)[0] == "attack"],
        models=models,
        model=next((model for wanted in preferred for model in models if model.id == wanted), None),
        job=job,
    )


@pages.get("/labels/<int:labelling_id>/download")
@allow(ANALYST)
def download_labels(labelling_id: int) -> Response:
    record = db.get_or_404(Labelling, labelling_id)
    name = forms.file_name(f"labels of {record.name}.csv")
    return send_file(io.BytesIO(labelling.labels_csv(record)), "text/csv", as_attachment=True, download_name=name)


@pages.post("/labels/<int:labelling_id>/delete")
@allow(ANALYST)
def delete_labels(labelling_id: int) -> Any:
    labelling.delete_labelling(db.get_or_404(Labelling, labelling_id), who())
    return redirect(url_for(".index"))


@pages.get("/verdicts")
@allow(VIEWER)
def review() -> str:
    model = _model()
    return render_template(
        "adaptation/verdicts.html",
        models=all_models(model),
        model=model,
        incidents=verdicts.reviewed(model) if model else [],
        unticked=verdicts.unticked_ids(),
        verdicts=verdicts,
    )


@pages.post("/candidates")
@allow(ANALYST)
def train_candidate() -> Any:
    use, ticked = (set(request.form.getlist(name, type=int)) for name in ("use", "ticked"))
    verdicts.choose_verdicts(use - ticked, ticked - use, who())
    return to_job(candidates.start_candidate(_model(), who()))


@pages.get("/candidates/<int:model_id>")
@allow(VIEWER)
def candidate(model_id: int) -> str:
    model = db.get_or_404(StoredModel, model_id)
    return render_template(
        "adaptation/candidate.html",
        model=model,
        comparison=candidates.comparison_of(model) or abort(404),
        made=derivation_of(model),
        replaces=promotion.replaced_by(model),
        in_use=promotion.is_in_use(model),
    )


@pages.post("/models/<int:model_id>/promote")
@allow(ANALYST)
def promote(model_id: int) -> Any:
    done = promotion.promote(db.get_or_404(StoredModel, model_id), who(), request.args.get("replaces", type=int))
    flash(f"{done.model_name} has replaced {done.previous_name}. Earlier incidents keep their scores.", "success")
    return redirect(url_for(".index"))


@pages.post("/promotions/<int:promotion_id>/roll-back")
@allow(ANALYST)
def roll_back(promotion_id: int) -> Any:
    promotion.roll_back(undone := db.get_or_404(Promotion, promotion_id), who())
    flash(f"{undone.previous_name} is back in use.", "success")
    return redirect(url_for(".index"))


@pages.get("/budget")
@allow(VIEWER)
def budget() -> Any:
    model, options, problem = _model(), budgets.BudgetOptions(), None
    try:
        options = forms.options_from_query(budgets.BudgetOptions)
    except InputError as error:
        problem = str(error)
    page = render_template(
        "adaptation/budget.html",
        models=all_models(model),
        model=model,
        in_use=model and promotion.is_in_use(model),
        options=options,
        daily=daily_budget(),
        preview=budgets.preview(model, options),
        charts=charts,
        problem=problem,
    )
    return page, 400 if problem else 200


@pages.post("/budget/daily")
@allow(ANALYST)
def save_daily_budget() -> Any:
    take_lock("daily budget")
    current = budgets.BudgetOptions(incidents_a_day=daily_budget())
    limit = merged(forms.options_from_form(budgets.BudgetOptions), current).incidents_a_day
    set_daily_budget(limit, who())
    flash(f"The queue now admits {limit or 'any number of'} incidents a day.", "success")
    return redirect(url_for(".budget"))


@pages.post("/budget/rate")
@allow(ANALYST)
def save_false_alarms() -> Any:
    model, rate = candidates.incumbent(_model()), forms.options_from_form(budgets.BudgetOptions).false_alarms
    if request.form.get("in_use", int(in_use := promotion.is_in_use(model)), int) != in_use:
        change = "put to use" if in_use else "replaced"
        raise StaleError(f"{model.name} was {change} after you opened this page, so nothing was changed.")
    return to_job(budgets.start_budget_change(model, rate, who()))


@pages.get("/drift/<int:run_id>")
@allow(VIEWER)
def drift(run_id: int) -> str:
    run = db.get_or_404(Run, run_id)
    found, own = drifts.drift_of(run), (Job.kind == "drift") & (Job.request["run"].as_integer() == run.id)
    hours = (now() - found.since).total_seconds() / 3600 if found and found.since else 24
    return render_template(
        "adaptation/drift.html",
        run=run,
        drift=found,
        findings=drifts.findings_of(run),
        hours=min(max(ceil(hours), 1), MOST_HOURS),
        job=db.session.scalar(sa.select(Job).where(own, ACTIVE).limit(1)),
        limit=DRIFT_THRESHOLD,
        charts=charts,
    )


@pages.post("/drift/<int:run_id>")
@allow(ANALYST)
def measure(run_id: int) -> Any:
    drifts.start_drift(db.get_or_404(Run, run_id), who())
    return redirect(url_for(".drift", run_id=run_id))


def _model() -> StoredModel | None:
    """The model that the request names, or else the active one."""
    return named_model() or site.active_model()


def _adaptation(step: str | None, traffic: TrafficSource) -> Job:
    if step == "baseline":
        return actions.start_baseline(traffic, forms.options_from_form(RecalibrateOptions), who())
    model = candidates.incumbent(_model())
    if step == "recalibrate":
        return actions.start_recalibration(model, traffic, forms.options_from_form(RecalibrateOptions), who())
    if step == "label":
        return actions.start_labelling(model, traffic, forms.options_from_form(ProposeOptions), who())
    if step == "learn":
        return actions.start_learning(model, traffic, forms.options_from_form(LearnOptions), who())
    raise InputError("Choose what to do with this traffic.")


def _save_labels(record: Labelling) -> None:
    """Save the labels that this user changed. An attack takes the class that was typed beside it, if any."""
    labels, shown = {}, {}
    for field, choice in request.form.items():
        if found := re.fullmatch(r"label-([0-9]{1,9})", field):
            position = int(found[1])
            name = request.form.get(f"class-{position}", "").strip() if choice == "attack" else ""
            shown[position] = request.form.get(f"shown-{position}", "")
            if (choice, name) != labelling.form_fields(shown[position]):
                labels[position] = labelling.attack_label(name) if choice == "attack" else choice
    labelling.save_labels(record, labels, who(), shown)
