mod causes;
mod cluster;

use crate::support::{Lab, Output, eventually};

const HOSTS: [usize; 3] = [1, 2, 3];

impl Lab {
    /// Waits until `status` has this text. Then it and `doctor` must fail, and both have all of the texts.
    #[track_caller]
    fn assert_named(&self, texts: &[&str]) -> Output {
        let mut status = Output::default();
        eventually(&format!("status says {:?}", texts[0]), || {
            let earlier = std::mem::replace(&mut status, self.quorate(&["status"]));
            if earlier.stdout != status.stdout {
                println!("{}", status.stdout);
            }
            status.has(texts[0])
        });
        let doctor = self.quorate(&["doctor"]).never_says("Every check passed");
        texts.iter().fold(doctor.exits(1), |output, text| output.says(text));
        texts.iter().fold(status.exits(1), |output, text| output.says(text))
    }

    /// Runs `up`, after which `status` must pass too.
    #[track_caller]
    fn repair(&self, flags: &[&str]) -> Output {
        let output = self.quorate(&[&["up", "--yes"], flags].concat()).ok();
        self.quorate(&["status"]).ok();
        output
    }
}
