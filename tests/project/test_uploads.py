from django.core.files.uploadedfile import SimpleUploadedFile

from jobs.models import StoredFile

LAUNCH = "/jobs/people_etl/launch/"


def test_an_upload_past_the_limit_is_refused_by_its_stated_length(admin_client):
    response = admin_client.post(LAUNCH, CONTENT_LENGTH=str(21 * 2**30))

    assert (response.status_code, "up to 20 GB" in response.text) == (413, True)


def test_only_someone_who_is_logged_in_can_send_a_large_file(client, admin_client):
    def send(sender, path):
        return sender.post(path, {"file": SimpleUploadedFile("a.csv", b"x" * 2**21)}).status_code

    assert (send(client, "/accounts/login/"), send(client, "/api/v1/uploads")) == (413, 401)
    assert (send(admin_client, LAUNCH), StoredFile.objects.count()) == (200, 0)


def test_an_upload_for_which_the_disk_has_no_room_is_refused_before_it_is_read(admin_client, settings, small_disk):
    settings.FILE_UPLOAD_TEMP_DIR = small_disk

    response = admin_client.post(LAUNCH, {"source:upload": SimpleUploadedFile("a.csv", b"x" * 2**22)})

    assert (response.status_code, "no room on the server's disk" in response.text) == (507, True)
