"""Preconditions written from the airline's policy.md. Each sees the arguments, the user and earlier calls."""

import json
from collections import Counter
from datetime import datetime, timedelta

NOW = datetime.fromisoformat("2024-05-15T15:00")
FREE_BAGS = {"regular": 0, "silver": 1, "gold": 2}
CABINS = ("basic_economy", "economy", "business")


def _results(calls, *tools):
    return [json.loads(call.result) for call in calls if call.tool in tools and call.result.startswith(("{", "["))]


def _reservation(calls, id, user):
    """As it now is, if it is the user's. The airline's reply to a change of cabin still names the old one."""
    found, cabin = None, None
    for call in calls:
        for result in _results([call], call.tool) if "reservation" in call.tool else ():
            if result["reservation_id"] == id and result["user_id"] == user:
                cabin = call.arguments.get("cabin", cabin)
                found = result | {"cabin": cabin or result["cabin"]}
    return found


def _user(calls):
    return next(iter(_results(calls, "get_user_details")), None)


def _bags(calls, cabin, passengers, total, nonfree):
    if user := _user(calls):
        free = (FREE_BAGS[user["membership"]] + CABINS.index(cabin)) * passengers
        if nonfree != max(total - free, 0):
            return f"{free} bags are free, so {max(total - free, 0)} must be paid for."
    return None


def book_reservation(cabin, passengers, payment_methods, total_baggages, nonfree_baggages, calls):
    if not (user := _user(calls)):
        return "Look the user up first."
    kinds = Counter(method["payment_id"].rpartition("_")[0] for method in payment_methods)
    if len(passengers) > 5:
        return "At most five passengers."
    if kinds["certificate"] > 1 or kinds["credit_card"] > 1 or kinds["gift_card"] > 3:
        return "At most one certificate, one credit card and three gift cards."
    if any(method["payment_id"] not in user["payment_methods"] for method in payment_methods):
        return "Every payment method must be in the profile."
    return _bags(calls, cabin, len(passengers), total_baggages, nonfree_baggages)


def update_reservation_flights(reservation_id, cabin, flights, payment_id, calls, user):
    if not (booked := _reservation(calls, reservation_id, user)):
        return "Look this customer's reservation up first."
    if payment_id.startswith("certificate"):
        return "A change is paid by gift card or credit card."
    before, after = ([(f["flight_number"], f["date"]) for f in legs] for legs in (booked["flights"], flights))
    if booked["cabin"] == cabin == "basic_economy" and before != after:  # Any reservation may first change its cabin.
        return "Basic economy flights cannot be changed."
    offered = [leg for found in _results(calls, "search_direct_flight") for leg in found]
    offered += [leg for found in _results(calls, "search_onestop_flight") for pair in found for leg in pair]
    routes = {leg["flight_number"]: (leg["origin"], leg["destination"]) for leg in offered + booked["flights"]}
    if all(number in routes for number, _ in after):
        ends = [(routes[legs[0][0]][0], routes[legs[-1][0]][1]) for legs in (before, after)]
        if ends[0] != ends[1] or booked["destination"] not in {routes[number][1] for number, _ in after}:
            return "The origin, destination and trip type cannot change."
    return None


def update_reservation_baggages(reservation_id, total_baggages, nonfree_baggages, calls, user):
    if not (booked := _reservation(calls, reservation_id, user)):
        return "Look this customer's reservation up first."
    if total_baggages < booked["total_baggages"]:
        return "Bags cannot be removed."
    return _bags(calls, booked["cabin"], len(booked["passengers"]), total_baggages, nonfree_baggages)


def update_reservation_passengers(reservation_id, passengers, calls, user):
    if not (booked := _reservation(calls, reservation_id, user)):
        return "Look this customer's reservation up first."
    return "The number of passengers cannot change." if len(passengers) != len(booked["passengers"]) else None


def cancel_reservation(reservation_id, calls, user):
    if not (booked := _reservation(calls, reservation_id, user)):
        return "Look this customer's reservation up first."
    if any(flight["date"] < f"{NOW:%Y-%m-%d}" for flight in booked["flights"]):
        return "A part has been flown."
    recent = NOW - datetime.fromisoformat(booked["created_at"]) <= timedelta(days=1)
    return (
        None if recent or booked["cabin"] == "business" or booked["insurance"] == "yes" else "It cannot be cancelled."
    )


def send_certificate(amount, calls):
    user, booked = _user(calls), _results(calls, "get_reservation_details")
    covered = [
        b
        for b in booked
        if user and (user["membership"] != "regular" or b["insurance"] == "yes" or b["cabin"] == "business")
    ]
    allowed = {each * len(reservation["passengers"]) for reservation in covered for each in (50, 100)}
    return None if amount in allowed else "No reservation earns that amount."


WRITES = {
    rule.__name__: rule
    for rule in (
        book_reservation,
        update_reservation_flights,
        update_reservation_baggages,
        update_reservation_passengers,
        cancel_reservation,
        send_certificate,
    )
}
