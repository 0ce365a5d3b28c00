from heartfit.result.metadata import Status


def test_number_field_accepts_decimal_comma(user, phantom_scan, phantom_result):
    user.load_scan(phantom_scan, phantom_result)
    for text, weight in (("3,5", 3.5), ("72.5", 72.5), ("7 stone", 72.5), ("", None)):
        user.type_text("weightBox", text)
        assert user.case.result.metadata.weight_kg == weight
        assert ("not a number" in user.message) == (text == "7 stone")


def test_acceptance_is_recorded_and_cleared_by_change(user, phantom_scan, phantom_result):
    user.load_scan(phantom_scan, phantom_result)
    user.type_text("labelEdit", "<i>Case 7")
    user.get_widget("reviewerEdit").clear()
    user.click("acceptButton")
    assert "Give your name" in user.message
    user.type_text("reviewerEdit", "AB")
    user.click("acceptButton")
    assert user.get_widget("statusLabel").text().startswith("Accepted by AB")
    user.type_text("labelEdit", "<i>Case 7")
    assert user.case.result.status is Status.ACCEPTED
    user.type_text("heightBox", "180")
    assert (user.case.result.status, user.case.result.metadata.height_cm) == (Status.AUTOMATIC, 180)
    user.type_text("weightBox", "5")
    assert "implausible body mass index" in user.message
    assert user.get_widget("weightBox").text() == ""
    assert user.case.result.metadata.label == "<i>Case 7"


def test_accept_applies_unfinished_typing(user, phantom_scan, phantom_result):
    user.load_scan(phantom_scan, phantom_result)
    user.get_widget("reviewerEdit").clear()
    user.get_widget("labelEdit").setText("Nine")
    user.click("acceptButton")
    assert user.case.result.metadata.label == "Nine"
    assert user.get_widget("messageLabel").isVisible()


def test_conclusion_is_applied_by_accept_and_by_leaving_case(user, phantom_scan, phantom_result):
    volume = user.load_scan(phantom_scan, phantom_result)
    user.get_widget("conclusionEdit").setPlainText("Normal LV.")
    user.load_scan(phantom_scan, phantom_result)
    assert user.get_widget("conclusionEdit").toPlainText() == user.case.result.metadata.conclusion == ""
    user.select_volume(volume)
    assert user.get_widget("conclusionEdit").toPlainText() == "Normal LV."
    user.get_widget("conclusionEdit").setPlainText("Normal LV.\nDilated RV.\n")
    user.get_widget("reviewerEdit").setText("AB")
    user.click("acceptButton")
    assert user.case.result.metadata.conclusion == "Normal LV.\nDilated RV."
    assert user.case.result.acceptance.by == "AB"
