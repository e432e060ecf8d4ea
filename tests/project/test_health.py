def test_healthz_needs_no_login_and_no_known_host_name(client, db):
    response = client.get("/healthz", headers={"host": "10.0.0.7"})

    assert (response.status_code, response.text) == (200, "ok\n")
