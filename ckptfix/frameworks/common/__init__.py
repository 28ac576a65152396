"""What the stand-ins share. Signatures are torch's, which the other frameworks mirror or adapt."""
