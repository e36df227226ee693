"""The paper's sampling protocol (section 3.1), for any reader's source."""
